# Run by `cmake --install`, which sets troupe_program. Each script is what `troupe completions SHELL` prints.

function(install_completions shell path)
  set(file "${CMAKE_INSTALL_PREFIX}/share/${path}")
  set(staged "$ENV{DESTDIR}${file}")
  cmake_path(GET file PARENT_PATH folder)
  file(INSTALL DESTINATION "${folder}" TYPE DIRECTORY FILES "" MESSAGE_NEVER)
  message(STATUS "Installing: ${staged}")
  execute_process(COMMAND "${troupe_program}" completions ${shell} OUTPUT_FILE "${staged}" COMMAND_ERROR_IS_FATAL ANY)
  file(CHMOD "${staged}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} "${file}" PARENT_SCOPE)
endfunction()

install_completions(bash bash-completion/completions/troupe)
install_completions(fish fish/vendor_completions.d/troupe.fish)
install_completions(zsh zsh/site-functions/_troupe)
