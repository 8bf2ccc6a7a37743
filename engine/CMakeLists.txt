troupe_library(engine PUBLIC troupe_kv Threads::Threads)
