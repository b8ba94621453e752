#pragma once

#include "kernels/entry.hpp"
#include "plumb/gemm/dense_schedule.hpp"
#include "steps/gemm.hpp"

namespace plumb::detail {

/// As in Reduce. All but the outputs may be read before the grid wait.
struct ReduceParams {
  Pending<GemmOutputs> outputs;
  DenseSchedule schedule;
  Divisor quads_per_row, quads_per_tile;
  int quads, lanes_per_quad;
  bool transposed, release_early;
};

extern const Entry<ReduceParams> kReduce;

}  // namespace plumb::detail
