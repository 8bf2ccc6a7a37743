troupe_library(cli_completion PUBLIC troupe_cli_admin PRIVATE CLI11::CLI11)
# These run once, and their templates are slow to optimise.
target_compile_options(troupe_cli_completion PRIVATE -O1)
