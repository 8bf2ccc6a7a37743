# What `cmake --install` copies, and the Debian package that `cpack` makes of it. Both need only the target `troupe`.

set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

function(troupe_install_binary target folder)
  # CUDA, or a UCX outside the system's folders, is still found where the build found it.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${target} DESTINATION ${folder})
endfunction()

troupe_install_binary(troupe bin)
if(TARGET troupe_cuda)
  troupe_install_binary(troupe_cuda lib/troupe)
endif()

install(CODE "set(troupe_program [[$<TARGET_FILE:troupe>]])")
install(SCRIPT cmake/install_completions.cmake)

# Laid out as in the source, so that the links between these files hold.
install(FILES README.md cluster.yaml DESTINATION share/doc/troupe)
install(DIRECTORY deploy docs examples schema DESTINATION share/doc/troupe
        PATTERN CMakeLists.txt EXCLUDE PATTERN certs EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "Troupe <troupe@localhost>" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "cluster that serves open language models to agents")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Troupe serves the OpenAI and Anthropic APIs from one machine or several. It
splits prefill from decode, routes by load and cache, shares KV across the
cluster down to disk, drafts tokens ahead, and shards models across GPUs.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openssh-client)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/cmake/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/debian/finish.cmake)
include(CPack)
