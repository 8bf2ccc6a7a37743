troupe_library(cluster FOLDERS routing control PUBLIC troupe_base PRIVATE troupe_kv yaml-cpp PkgConfig::xxhash)
