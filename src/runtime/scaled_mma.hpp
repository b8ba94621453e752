// Launches the quantised kernels that are built on mma.sync. None needs a workspace of its own.
#pragma once

#include "kernels/grouped/table.hpp"
#include "runtime/launcher.hpp"

namespace plumb::detail {

/// Two FP8 operands with any strides. `piece` is from for_each_piece().
void multiply_portable_fp8(const Queue& queue, const Problem& piece);

/// The table's portable items, of two FP8 operands.
void multiply_portable_fp8(const Queue& queue, const GroupTable& table, const GateParams& gate, int sms);

/// Two FP4 operands of one format, whose codes and row-major scales TMA can read, where Gpu::fp4_mma holds.
void multiply_fp4_pair(const Queue& queue, const Problem& piece);

/// The table's portable items, of two such operands.
void multiply_fp4_pair(const Queue& queue, const GroupedProblem& problem, const GroupTable& table, int sms);

}  // namespace plumb::detail
