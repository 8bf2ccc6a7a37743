set(TROUPE_UCX_PREFIX "" CACHE PATH "The folder that holds another UCX's include/ and lib/; empty: the system's UCX")

if(NOT TROUPE_UCX_PREFIX)
  pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)
  return()
endif()

# The prefix's own ucx.pc is not read, since it names the old folder once an installation has been moved.
add_library(PkgConfig::ucx INTERFACE IMPORTED)
foreach(name ucp uct ucs)
  find_library(ucx_prefix_${name} ${name} PATHS ${TROUPE_UCX_PREFIX} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)
  if(NOT ucx_prefix_${name} OR NOT EXISTS ${TROUPE_UCX_PREFIX}/include/${name}/)
    message(FATAL_ERROR "TROUPE_UCX_PREFIX: ${TROUPE_UCX_PREFIX} lacks lib/lib${name}.so or include/${name}/")
  endif()
  target_link_libraries(PkgConfig::ucx INTERFACE ${ucx_prefix_${name}})
endforeach()
target_include_directories(PkgConfig::ucx INTERFACE ${TROUPE_UCX_PREFIX}/include)
# CMake records the folder in each program. As an RPATH, unlike a RUNPATH, it also finds the libraries that these
# need, which would otherwise come from the system's UCX.
target_link_options(PkgConfig::ucx INTERFACE LINKER:--disable-new-dtags)
