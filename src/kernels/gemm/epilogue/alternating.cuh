#pragma once

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/gemm/work.hpp"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {

/// For an epilogue whose turns in the background outlast a step of K. The two warpgroups take them after alternate
/// steps, so that one of them can keep the tensor cores busy.
template <class Epilogue>
class Alternating : public Epilogue {
  static constexpr int kLeastSteps = 12;  // With fewer, too many turns would be left at the tile's end.

 public:
  PLUMB_DEVICE Alternating(const typename Epilogue::Params& params, const GridToken& waited, WarpRows rows,
                           Scratch scratch)
      : Epilogue(params, waited, rows, scratch), steps_(rows.first >> 6) {}

  PLUMB_DEVICE void begin(const WorkItem& work) { mask_ = work.steps >= kLeastSteps ? 1 : 0; }

  PLUMB_DEVICE void advance() {
    if ((++steps_ & mask_) == 0) Epilogue::advance();
  }

 private:
  int steps_;
  int mask_ = 0;
};

}  // namespace plumb::detail
