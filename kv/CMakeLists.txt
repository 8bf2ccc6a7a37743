troupe_library(kv PUBLIC troupe_base PRIVATE OpenSSL::Crypto PkgConfig::xxhash)
