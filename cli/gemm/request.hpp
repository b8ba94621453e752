#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plumb/plumb.h"

namespace plumb::cli {

/// Indexed by plumb_dtype, plumb_activation and plumb_grouping.
inline constexpr std::array kTypeNames{"", "bf16", "fp16", "fp32"};
inline constexpr std::array kActivationNames{"none", "relu", "gelu", "gelu_tanh", "silu"};
inline constexpr std::array kGroupingNames{"", "m", "n", "k", "masked", "list", "host-list"};

/// What A or B is made of: a plumb_dtype up to FP32, and then each plumb_format.
inline constexpr std::array kKindNames{"",          "bf16",        "fp16",  "fp32",  "fp8_tensor", "fp8_row",
                                       "fp8_1x128", "fp8_128x128", "nvfp4", "mxfp4", "mxfp8",      "int4"};
constexpr int kind_of(plumb_format format) { return int{PLUMB_F32} + int{format}; }
constexpr plumb_format format_of(int kind) {
  return static_cast<plumb_format>(std::max(0, kind - kind_of(PLUMB_UNQUANTIZED)));
}

/// In place of a plumb_grouping.
inline constexpr int kDense = 0;

struct StorageRequest {
  bool col_major = false;
  std::optional<std::int64_t> leading_dimension;
  std::int64_t offset = 0;
};

struct GemmRequest {
  std::int64_t m = 0, n = 0, k = 0, batch = 1;
  int grouping = kDense;
  std::optional<std::int64_t> groups;
  std::vector<std::int64_t> sizes;
  int dtype = PLUMB_BF16, a_dtype = PLUMB_NO_DTYPE;  // Indices of kKindNames.
  plumb_dtype out_dtype = PLUMB_NO_DTYPE;
  StorageRequest a;
  StorageRequest b{.col_major = true};
  StorageRequest d;
  float alpha = 1, beta = 0;
  bool bias = false;
  plumb_activation activation = PLUMB_NO_ACTIVATION;
  bool no_pdl = false, batch_invariant = false, tf32 = false;
  int sm_limit = 0;
  std::optional<std::int64_t> workspace_bytes;
  std::int64_t workspace_offset = 0;
  std::string device = "auto";
  std::uint32_t seed = 0;
  bool json = false;
  bool timed = true;
};

}  // namespace plumb::cli
