cmake_minimum_required(VERSION 3.25)
# C is enabled because Cap'n Proto's package file needs it.
project(troupe VERSION 0.1.0 LANGUAGES C CXX)

option(TROUPE_TESTS "Build the tests and benchmarks" ON)
option(TROUPE_WERROR "Treat warnings as errors" OFF)
option(TROUPE_MATHS_ONLY "Build only the targets that need nothing but the standard library" OFF)

include(cmake/compiler.cmake)
include(cmake/targets.cmake)
include(cmake/cuda.cmake)

# A folder may link only to folders above it in these lists.
foreach(folder base device cpu gpu model)
  add_subdirectory(${folder})
endforeach()
if(troupe_has_cuda AND (TROUPE_TESTS OR TROUPE_MATHS_ONLY))
  add_subdirectory(gpu/check)
endif()
if(TROUPE_MATHS_ONLY)
  add_subdirectory(tests/conformance)
  return()
endif()

include(cmake/dependencies.cmake)
foreach(folder kv model/files text text/grammar text/tools engine cluster api schema kv/store sim transport actors tools)
  add_subdirectory(${folder})
endforeach()
include(cmake/packaging.cmake)

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
