troupe_tests(base troupe_base)
