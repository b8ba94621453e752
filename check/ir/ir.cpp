#include "ir/ir.hpp"

#include <charconv>

namespace plumb::check {

Module::Module() {
  for (const char* name :
       {"threadIdx.x",  "threadIdx.y",     "threadIdx.z",     "lane",        "elected",     "blockDim.x", "blockDim.y",
        "blockDim.z",   "blockIdx.x",      "blockIdx.y",      "blockIdx.z",  "gridDim.x",   "gridDim.y",  "gridDim.z",
        "cluster_rank", "cluster_ctaid.x", "cluster_ctaid.y", "clusterid.x", "clusterid.y", "smid"}) {
    symbols.push_back({.name = name});
  }
  symbols.push_back({.name = "window", .space = Space::kShared, .alignment = 1U << 24});
  symbols.push_back({.name = "stack", .space = Space::kLocal, .alignment = 16});
  symbols.push_back({.name = "parameter_bank", .space = Space::kParameter, .alignment = 256});
  symbols.push_back({.name = "constant_bank", .space = Space::kConstant, .alignment = 256});
}

int arch_number(std::string_view arch) {
  int number = 0;
  if (arch.starts_with("sm_")) std::from_chars(arch.data() + 3, arch.data() + arch.size(), number);
  return number;
}

}  // namespace plumb::check
