// The facts about a cubin that its disassembly leaves out: parameters, launch bounds and variables.
#pragma once

#include <string_view>
#include <unordered_map>

#include "ir/ir.hpp"

namespace plumb::check {

struct CubinKernel {
  uint32_t parameter_base = 0;  // in constant bank 0
  std::vector<Parameter> parameters;
  BlockShape block;
  uint32_t shared_bytes = 0;  // static, with what the driver reserves at the start
  FieldNames field_names;
  std::vector<uint32_t> literals;  // constant bank 2, where ptxas keeps numbers that fit in no instruction
};

struct Cubin {
  int arch = 0;         // 90 for both sm_90 and sm_90a
  bool family = false;  // built for sm_120f or the like, which nvdisasm shows as sm_120
  bool has_code = false;
  std::unordered_map<std::string, CubinKernel> kernels;
  std::unordered_map<std::string, Symbol> variables;
  std::unordered_map<uint64_t, std::string> address_table;  // the names at each offset of constant bank 4
};

bool looks_like_cubin(std::string_view bytes);

// Throws BadInput if a table or section lies outside the file.
Cubin read_cubin(std::string_view bytes);

}  // namespace plumb::check
