troupe_tests(engine troupe_engine)
