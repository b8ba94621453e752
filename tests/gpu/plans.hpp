// One small problem for each kind of plan, with a pattern for what `explain` calls that plan on an H100.
#pragma once

#include <utility>
#include <vector>

#include "rig/scaled_case.hpp"

namespace plumb::rig {

inline std::vector<std::pair<Case, const char*>> named_plans() {
  constexpr const char* kPlain = R"(hopper \S+ stages \d+)";
  return {
      {{.m = 256, .n = 512, .k = 256}, kPlain},
      {{.m = 2304, .n = 2304, .k = 128}, kPlain},  // Several tiles for each block.
      {{.m = 1032, .n = 1032, .k = 1032}, "hopper .* cluster .*"},
      {{.m = 16, .n = 384, .k = 4096}, "hopper .* swapped split-k .*"},
      {{.m = 128, .n = 128, .k = 8192}, "hopper .* split-k .*"},
      {{.m = 520, .n = 515, .k = 512}, kPlain},  // Only the output is odd.
      {{.m = 515, .n = 517, .k = 515}, "hopper .* repack 2"},
      {{.m = 520, .n = 512, .k = 256, .a = {.offset = 1}}, "hopper-shifted-k .*"},
      {{.m = 1025, .n = 16, .k = 1024, .a = {.order = Order::col}}, "hopper-shifted-mn .*"},
      {{.m = 16, .n = 2048, .k = 2049}, "hopper-shifted-k .* swapped .* repack 1"},
      {{.m = 515, .n = 517, .k = 259, .workspace = Workspace::none, .batch_invariant = true},
       R"(portable \S+ stages \d+)"},
      {{.m = 136,
        .n = 136,
        .k = 72,
        .batch = 3,
        .a = {.step = 2},
        .workspace = Workspace::none,
        .batch_invariant = true},
       "portable .*"},
      {{.m = 512, .n = 512, .k = 256, .input = PLUMB_F32}, "hopper-fp32 .*"},
      {{.m = 512, .n = 512, .k = 256, .input = PLUMB_F32, .tf32 = true}, "hopper-tf32 .*"},
      {{.m = 64, .n = 128, .k = 8192, .input = PLUMB_F32}, "hopper-fp32 .* split-k .*"},
      {{.m = 256, .n = 256, .k = 256, .input = PLUMB_F32, .batch_invariant = true}, "portable-fp32 .*"},
      {{.m = 256, .n = 256, .k = 256, .input = PLUMB_F32, .batch_invariant = true, .tf32 = true}, "portable-tf32 .*"},
      {{.m = 367, .n = 391, .k = 19}, "shallow .*"},
      {{.m = 54, .n = 1574, .k = 18, .input = PLUMB_F32}, "shallow-fp32 .*"},
      {{.m = 3, .n = 5, .k = 7, .batch = 9000}, "direct .*"},
      {{.m = 11, .n = 290, .k = 28, .batch = 40}, "warp .* ways 1"},
      {{.m = 59, .n = 50, .k = 122, .batch = 2}, "warp .* ways 4"},
      {{.m = 1, .n = 3, .k = 200000, .input = PLUMB_F32}, "direct-fp32 .* split-k .*"},
  };
}

inline std::vector<std::pair<ScaledCase, const char*>> named_fp8_plans() {
  const Pair blocks{coded(PLUMB_FP8_1X128), coded(PLUMB_FP8_128X128)};
  return {
      {scaled(blocks, 256, 256, 512), R"(hopper-fp8 \S+ stages \d+( swapped)?)"},
      {scaled(blocks, 5, 136, 4096), "hopper-fp8 .* split-k .*"},
      {scaled(blocks, 2048, 2048, 3072), "hopper-fp8 .* cluster .*"},
      {scaled({plain(PLUMB_BF16), blocks.b}, 70, 150, 290), R"(quantise A \+ hopper-fp8 .*)"},
  };
}

inline std::vector<Case> one_case_per_plan() {
  std::vector<Case> problems;
  for (const auto& [problem, pattern] : named_plans()) problems.push_back(problem);
  return problems;
}

}  // namespace plumb::rig
