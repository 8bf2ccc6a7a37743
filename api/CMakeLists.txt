troupe_library(api
  FOLDERS anthropic dashboard http openai responses
  PUBLIC troupe_base troupe_text troupe_grammar troupe_tool_calls troupe_cluster
    nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE Boost::headers PkgConfig::prometheus)

# The dashboard's files become strings in the binary.
foreach(file index.html dashboard.css dashboard.js cluster.js plots.js request.js page.js)
  file(READ dashboard/${file} text)
  string(APPEND embedded "File{\"/${file}\", R\"embedded(${text})embedded\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard/${file})
endforeach()
file(CONFIGURE OUTPUT dashboard_files.inc CONTENT "@embedded@" @ONLY)
set_source_files_properties(dashboard/dashboard.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# These spend their time in system calls, and their templates are slow to optimise.
set_source_files_properties(http/connection.cpp http/server.cpp http/wire.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_compile_definitions(troupe_api PRIVATE BOOST_ASIO_NO_DEPRECATED)
