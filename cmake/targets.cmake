# troupe_library(NAME [PUBLIC lib...] [PRIVATE lib...] [FOLDERS subfolder...])
# Makes troupe_NAME from the .cpp files of the current folder and the named subfolders.
function(troupe_library name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE;FOLDERS" ${ARGN})
  # CMake lets static libraries link in a cycle, so only libraries that already exist are accepted.
  foreach(library IN LISTS arg_PUBLIC arg_PRIVATE)
    if(library MATCHES "^troupe_" AND NOT TARGET ${library})
      message(FATAL_ERROR "troupe_${name} may not link to ${library}, which is in a higher layer")
    endif()
  endforeach()
  list(TRANSFORM arg_FOLDERS APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_FOLDERS})
  add_library(troupe_${name} STATIC ${sources})
  target_include_directories(troupe_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(troupe_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# troupe_tests(NAME lib...)
# Makes the GoogleTest program NAME_tests from the .cpp files of the current folder.
function(troupe_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} troupe_test_support GTest::gmock_main)
  # Test code spends its time in the libraries, and compiles twice as fast unoptimised.
  target_compile_options(${name}_tests PRIVATE -O0)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST TEST_PREFIX ${name}. PROPERTIES TIMEOUT 300)
endfunction()
