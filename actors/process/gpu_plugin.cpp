#include "actors/process/gpu_plugin.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "device/gpu_backend.hpp"

namespace troupe {

// NOLINTBEGIN(concurrency-mt-unsafe): glibc keeps dlerror's text for each thread
Result<GpuBackend*> load_gpu_backend() {
  // The plugin's libraries cost 90 ms and 200 MB, which a machine with no driver need not pay.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return unavailable("CUDA has no NVIDIA driver: ", dlerror());
  std::error_code ignored;
  const auto folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  const auto built = folder / "libtroupe_cuda.so";
  const auto installed = folder.parent_path() / "lib/troupe/libtroupe_cuda.so";
  const auto& file = std::filesystem::exists(built, ignored) ? built : installed;
  if (!std::filesystem::exists(file, ignored)) {
    return unsupported("the CUDA back end was not built: there is no ", built.string(), " or ", installed.string(),
                       "; install the CUDA toolkit and build again");
  }
  void* plugin = dlopen(file.c_str(), RTLD_NOW);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, gpu_backend_symbol);
  if (entry == nullptr) return unavailable("cannot load the CUDA back end: ", dlerror());
  return reinterpret_cast<GpuBackend* (*)()>(entry)();
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace troupe
