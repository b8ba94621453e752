#pragma once

#include <vector>

#include "rig/case.hpp"

namespace plumb::rig {

/// One small problem for each kind of plan.
inline std::vector<Case> one_case_per_plan() {
  return {
      {.m = 256, .n = 512, .k = 256},                                    // Aligned, in one wave.
      {.m = 2304, .n = 2304, .k = 128},                                  // Several tiles for each block.
      {.m = 16, .n = 384, .k = 4096},                                    // Skinny: swapped, and K is split.
      {.m = 128, .n = 128, .k = 8192},                                   // One tile, so K is split.
      {.m = 256, .n = 515, .k = 128},                                    // Only the output is odd.
      {.m = 515, .n = 517, .k = 515},                                    // Everything is odd.
      {.m = 520, .n = 512, .k = 256, .a = {.offset = 1}},                // One pointer is odd.
      {.m = 1025, .n = 16, .k = 1024, .a = {.order = Order::col}},       // An odd column-major operand.
      {.m = 16, .n = 1024, .k = 2049},                                   // Skinny and odd.
      {.m = 259, .n = 261, .k = 131, .workspace = Workspace::none},      // Odd, with nowhere to repack.
      {.m = 136, .n = 136, .k = 72, .batch = 3, .a = {.step = 2}},       // No unit stride.
      {.m = 256, .n = 256, .k = 256, .input = PLUMB_F32},                // True FP32.
      {.m = 256, .n = 256, .k = 256, .input = PLUMB_F32, .tf32 = true},  // TF32.
      {.m = 8, .n = 128, .k = 4096, .input = PLUMB_F32},                 // Skinny FP32.
  };
}

}  // namespace plumb::rig
