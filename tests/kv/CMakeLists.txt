troupe_tests(kv troupe_kv)
