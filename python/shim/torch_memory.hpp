// Workspace from PyTorch's caching allocator, through its stable C interface, which spares the cost of a tensor.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace plumb::detail::python {

class TorchMemory {
 public:
  struct Release {
    void operator()(void* block) const { instance().release_(block); }
  };
  using Block = std::unique_ptr<void, Release>;

  /// A block of the current stream, or of the graph that it is capturing, which may be dropped once the work is queued.
  /// Null if `device` is not the current one or memory ran out: the caller then asks for a tensor.
  static Block allocate(std::size_t bytes, int device) {
    const TorchMemory& torch = instance();
    std::int32_t current = 0;
    void* block = nullptr;
    const bool granted = torch.allocate_ != nullptr && torch.release_ != nullptr && torch.current_device_ != nullptr &&
                         torch.current_device_(&current) == 0 && current == device &&
                         torch.allocate_(bytes, &block) == 0;
    return Block(granted ? block : nullptr);
  }

 private:
  static const TorchMemory& instance() {
    static const TorchMemory kInstance;
    return kInstance;
  }

  template <class... Parameters>
  using Function = std::int32_t (*)(Parameters...);

  template <class Pointer>
  Pointer find(const char* name) const {
    return library_ == nullptr ? nullptr : reinterpret_cast<Pointer>(dlsym(library_, name));
  }

  void* library_ = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  Function<std::uint64_t, void**> allocate_ = find<decltype(allocate_)>("aoti_torch_cuda_caching_allocator_raw_alloc");
  Function<void*> release_ = find<decltype(release_)>("aoti_torch_cuda_caching_allocator_raw_delete");
  Function<std::int32_t*> current_device_ = find<decltype(current_device_)>("aoti_torch_get_current_device_index");
};

}  // namespace plumb::detail::python
