troupe_library(transport
  PUBLIC caf troupe_cluster CapnProto::capnp
  PRIVATE OpenSSL::SSL spdlog::spdlog
  FOLDERS caf)
add_subdirectory(ucx)
