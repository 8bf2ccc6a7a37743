troupe_tests(actors troupe_actors spdlog::spdlog)
