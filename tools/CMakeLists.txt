add_subdirectory(cli/admin)
add_subdirectory(bench)
