#pragma once

#include <functional>
#include <span>
#include <string>

#include "gemm/measurement.hpp"
#include "gemm/operands.hpp"

namespace plumb::cli {

std::string gpu_name(int device);

struct GpuFacts {
  int major, minor, multiprocessors;
  int driver_version;  // As CUDA numbers them: 13000 is 13.0.
};
GpuFacts gpu_facts(int device);

/// A simulated GPU is slow, and cannot be timed.
inline bool is_simulated(int device) { return device != PLUMB_HOST && gpu_name(device).starts_with("simulated"); }

/// Gives `work` a copy of `bytes` on the GPU, and copies that back once the default stream has finished.
void run_on_copy(int device, std::span<std::byte> bytes, const std::function<void(std::byte*)>& work);

/// Copies the operands to the GPU, times the product there, and copies D back.
Measurement measure_on_gpu(int device, const GemmRequest& request, Operands& operands);

}  // namespace plumb::cli
