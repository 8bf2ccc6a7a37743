add_library(transport_rig STATIC rig/node.cpp)
target_link_libraries(transport_rig PUBLIC troupe_transport troupe_test_support)
target_compile_options(transport_rig PRIVATE -O0)

add_executable(transport_peer rig/peer_main.cpp)
target_link_libraries(transport_peer PRIVATE transport_rig)

troupe_tests(transport transport_rig OpenSSL::SSL spdlog::spdlog)
target_sources(transport_tests PRIVATE rig/outsiders.cpp)
target_compile_definitions(transport_tests PRIVATE PEER_PROGRAM="$<TARGET_FILE:transport_peer>")
add_dependencies(transport_tests transport_peer)
