troupe_tests(admin troupe_cli_admin troupe_cli_doctor)
target_sources(admin_tests PRIVATE ../api/http_client.cpp)
