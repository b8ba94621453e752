#pragma once

#include "kernels/lines_view.hpp"
#include "kernels/scaled/feeds.hpp"

namespace plumb::detail {

/// The maps of a batch of FP4 matrices, whose codes and scales TMA can read.
template <int StepK>
Fp4Weights<StepK> make_fp4_weights(const Lines& codes, const Scaling& scaling, std::int64_t batch, Multiple<8> box_rows,
                                   Eviction eviction) {
  using Weights = Fp4Weights<StepK>;
  Operand first = scaling.scales;
  first.address = scaling.address_of(0, 0, 0);
  const Lines scales = lines_of(first, batch, codes.count, scale_cols(scaling.format, 2 * codes.length));
  return {.codes = make_load_map<typename Weights::Codes>(aligned_view<Byte>(codes), box_rows.value()),
          .scales = make_load_map<typename Weights::Scales>(aligned_view<Byte>(scales), box_rows.value()),
          .box_rows = box_rows,
          .codes_batch_mask = codes.batch > 1 ? -1 : 0,
          .scales_batch_mask = scales.batch > 1 ? -1 : 0,
          .eviction = eviction,
          .format = scaling.format};
}

}  // namespace plumb::detail
