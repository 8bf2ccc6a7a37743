troupe_library(cli_client PUBLIC troupe_cli_admin PRIVATE CURL::libcurl)
