troupe_library(test_support PUBLIC troupe_base GTest::gmock)
target_compile_definitions(troupe_test_support PRIVATE TROUPE_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")
