troupe_tests(api troupe_api)
