troupe_library(kv_store PUBLIC troupe_kv Threads::Threads PRIVATE troupe_schema PkgConfig::uring)
