troupe_library(transport
  PUBLIC caf troupe_cluster CapnProto::capnp
  PRIVATE OpenSSL::SSL spdlog::spdlog
  FOLDERS caf)
add_subdirectory(ucx)

# Every build compiles these, so that they cannot go stale unseen.
add_library(troupe_tsan_caf OBJECT tsan/caf_ordering.cpp)
add_library(troupe_tsan_ucx OBJECT tsan/lent_blocks.cpp)
if(TROUPE_SANITIZERS MATCHES thread)
  target_link_libraries(troupe_transport INTERFACE $<TARGET_OBJECTS:troupe_tsan_caf>)
  target_link_libraries(troupe_ucx INTERFACE $<TARGET_OBJECTS:troupe_tsan_ucx>)
endif()
