// Where kernels' PTX is found.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "ptx/module.hpp"

namespace plumb::sim {

/// The PTX in what nvcc registers for one source file. What is compressed is left out.
std::vector<std::string_view> ptx_in_fat_binary(const void* wrapper);

/// The PTX that cmake/keep-ptx.sh has put into the program's objects.
std::vector<std::string_view> kept_ptx();

class Modules {
 public:
  /// Of the texts that have this kernel and run on this GPU, the one for the latest architecture; or null.
  Module* choose(const std::vector<std::string_view>& texts, std::string_view kernel, int capability);

 private:
  std::map<const char*, Module> indexed_;
};

}  // namespace plumb::sim
