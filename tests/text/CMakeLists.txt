troupe_tests(text troupe_text Boost::headers)
