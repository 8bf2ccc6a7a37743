troupe_library(model_files PUBLIC troupe_model PRIVATE troupe_kv CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto
  PkgConfig::pcre2 Threads::Threads)
