troupe_tests(admin troupe_cli_admin)
target_sources(admin_tests PRIVATE ../api/http_client.cpp)
