# Plans for GPUs are made on any machine.
add_library(troupe_gpu_footprint STATIC footprint.cpp memory_layout.cpp)
target_link_libraries(troupe_gpu_footprint PUBLIC troupe_device)

if(NOT troupe_has_cuda)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp kernels/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
# The plugin has its own position-independent copy of what it needs from base/.
add_library(troupe_cuda MODULE ${sources} ../base/assert.cpp ../base/units.cpp)
troupe_cuda_sources(troupe_cuda ${kernel_sources})
target_include_directories(troupe_cuda PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(troupe_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt Threads::Threads)
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(troupe_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Without NCCL there is no nccl.h, and TROUPE_HAS_NCCL is 0.
target_compile_definitions(troupe_cuda PRIVATE TROUPE_HAS_NCCL=$<BOOL:${troupe_has_nccl}>)
if(troupe_has_nccl)
  target_include_directories(troupe_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(troupe_cuda PRIVATE ${NCCL_LIBRARY})
endif()
