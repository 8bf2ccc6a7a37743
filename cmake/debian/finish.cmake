# cpack runs this once it has installed into its staging folder.

set(stage ${CPACK_TEMPORARY_DIRECTORY})
unset(ENV{DESTDIR})
set(service ${CMAKE_CURRENT_LIST_DIR}/../../deploy/systemd)

# Only the package has the service: `cmake --install` must stay inside its prefix, and would overwrite edited settings.
file(INSTALL ${service}/troupe.service DESTINATION ${stage}/lib/systemd/system MESSAGE_NEVER)
file(INSTALL ${service}/cluster.yaml ${service}/environment DESTINATION ${stage}/etc/troupe MESSAGE_NEVER)
file(INSTALL ${CMAKE_CURRENT_LIST_DIR}/lintian-overrides DESTINATION ${stage}/usr/share/lintian/overrides
     RENAME troupe MESSAGE_NEVER)
# Debian's zsh reads site-functions only under /usr/local.
file(RENAME ${stage}/usr/share/zsh/site-functions ${stage}/usr/share/zsh/vendor-completions)
# Whatever the umask was, here or at the checkout.
execute_process(COMMAND chmod -R u=rwX,go=rX ${stage} COMMAND_ERROR_IS_FATAL ANY)

# cpack's own use of dpkg-shlibdeps would take in the plugin, and so make CUDA a dependency.
# It insists on a control file, and knows a package's root by DEBIAN.
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/debian/control "")
file(MAKE_DIRECTORY ${stage}/DEBIAN)
execute_process(
  COMMAND dpkg-shlibdeps --ignore-missing-info --warnings=0 -O ${stage}/usr/bin/troupe
  WORKING_DIRECTORY ${CPACK_TOPLEVEL_DIRECTORY}
  OUTPUT_VARIABLE libraries OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${stage}/DEBIAN)
string(REPLACE "shlibs:Depends=" "" libraries "${libraries}")
string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", ${libraries}")
