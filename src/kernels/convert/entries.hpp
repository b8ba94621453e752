// The kernels that convert operands, as the runtime sees them.
#pragma once

#include <cstdint>

#include "kernels/instance.hpp"
#include "plan/conversion_tiles.hpp"
#include "plan/staging.hpp"

namespace plumb::detail::convert {

/// The bits of magnitudes, which are ordered as the magnitudes are.
using Maxima = Ptr<std::uint32_t, Space::global>;

enum class Pass : std::uint8_t {
  measure,  // Only leaves the maxima.
  write,
  both,  // See reads_once().
};

struct QuantizeJob {
  QuantizePlan plan;
  Operand codes;
  Scaling scaling;
  Maxima maxima;
  Rounding rounding;
  bool spread;  ///< In a K split, each group's codes go to its first block.
  Pass pass;
};

struct QuantizeParams {
  Pending<QuantizeJob> job;
  Warming warming;
  bool release_early;
};

Entry<QuantizeParams> quantize_entry(DType values);

struct ClearParams {
  Pending<Maxima> maxima;
  std::int64_t count;
  bool release_early;
};

Entry<ClearParams> clear_entry();

struct DequantizeJob {
  Grid grid;
  Operand values, codes;
  Scaling scaling;
  bool aligned;  ///< Eight values, and their codes, are one access each.
};

struct DequantizeParams {
  Pending<DequantizeJob> job;
  bool release_early;
};

Entry<DequantizeParams> dequantize_entry(bool fp4);

struct AlphasParams {
  Pending<Alphas> alphas;
  bool release_early;
};

Entry<AlphasParams> alphas_entry();

struct RelayJob {
  Grid grid;
  Source source;
  Scaling tiled;  ///< Replaces the source, if it is in the 128x4 layout.
  Operand to;
};

/// Repacks operands along K, from any strides.
struct RelayParams {
  static constexpr int kMostJobs = 4;
  Pending<RelayJob> jobs[kMostJobs];
  std::int64_t ends[kMostJobs];  ///< The tiles up to and including each job's.
  bool release_early;
};

Entry<RelayParams> relay_entry();

}  // namespace plumb::detail::convert
