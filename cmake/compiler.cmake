set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# No NDEBUG: assertions stay on.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

# Contraction is off so that the source alone decides how floating-point sums round.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(TROUPE_WERROR)
  add_compile_options(-Werror)
endif()

set(TROUPE_SANITIZERS "" CACHE STRING "Clang's sanitizers to build with, such as address,undefined")
if(TROUPE_SANITIZERS)
  add_compile_options(-fsanitize=${TROUPE_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1
                      -gline-tables-only "SHELL:-include ${PROJECT_SOURCE_DIR}/tools/tidy_prelude.h")
  add_link_options(-fsanitize=${TROUPE_SANITIZERS})
endif()

find_package(Threads REQUIRED)
