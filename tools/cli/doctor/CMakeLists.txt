troupe_library(cli_doctor
  PUBLIC troupe_cli_admin
  PRIVATE troupe_actors troupe_cpu troupe_kv_store troupe_model troupe_ucx spdlog::spdlog)
# These run once, and their templates are slow to optimise.
target_compile_options(troupe_cli_doctor PRIVATE -O1)
