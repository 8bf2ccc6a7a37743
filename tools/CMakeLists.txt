add_subdirectory(cli/admin)
add_subdirectory(cli/client)
add_subdirectory(cli/bench)
add_subdirectory(cli/sim)
add_subdirectory(cli/chat)
add_subdirectory(cli/completion)
add_subdirectory(cli/doctor)
add_subdirectory(bench)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_library(troupe_cli OBJECT ${sources})
target_link_libraries(troupe_cli
  PUBLIC troupe_actors troupe_cli_admin troupe_cli_bench troupe_cli_chat troupe_cli_completion troupe_cli_doctor
         troupe_cli_sim troupe_gpu_footprint CLI11::CLI11)
target_compile_definitions(troupe_cli PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
# These run once, and CLI11's templates are slow to optimise. Never -O0: the linker keeps the first copy of a template
# that it meets, so the whole program would run these files' copies.
target_compile_options(troupe_cli PRIVATE -O1)

add_executable(troupe)
target_link_libraries(troupe PRIVATE troupe_cli)
set_target_properties(troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(TARGET troupe_cuda)
  add_dependencies(troupe troupe_cuda)
endif()
