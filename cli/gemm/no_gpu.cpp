// A build without CUDA finds no GPU, so it never comes here.
#include <stdexcept>

#include "gemm/gpu.hpp"

namespace plumb::cli {
namespace {

[[noreturn]] void refuse() { throw std::logic_error("this plumb was built without CUDA"); }

}  // namespace

std::string gpu_name(int /*device*/) { refuse(); }
GpuFacts gpu_facts(int /*device*/) { refuse(); }
void run_on_copy(int /*device*/, std::span<std::byte> /*bytes*/, const std::function<void(std::byte*)>& /*work*/) {
  refuse();
}
Measurement measure_on_gpu(int /*device*/, const GemmRequest& /*request*/, Operands& /*operands*/) { refuse(); }

}  // namespace plumb::cli
