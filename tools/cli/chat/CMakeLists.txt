troupe_library(cli_chat PUBLIC troupe_cli_client)
# These wait on the network and the terminal, and their templates are slow to optimise.
target_compile_options(troupe_cli_chat PRIVATE -O1)
