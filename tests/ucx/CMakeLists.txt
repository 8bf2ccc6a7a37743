add_library(ucx_peer_protocol STATIC peer/protocol.cpp)
target_link_libraries(ucx_peer_protocol PUBLIC troupe_ucx)
add_executable(ucx_peer peer/main.cpp)
target_link_libraries(ucx_peer PRIVATE ucx_peer_protocol)

troupe_tests(ucx ucx_peer_protocol PkgConfig::xxhash spdlog::spdlog)
target_compile_definitions(ucx_tests PRIVATE TROUPE_UCX_PEER="$<TARGET_FILE:ucx_peer>")
add_dependencies(ucx_tests ucx_peer)
