// The kernels that are not in the table of GEMM kernels, nor concern groups.
#pragma once

#include "kernels/entry.hpp"
#include "steps/conversions.hpp"
#include "steps/gemm.hpp"
#include "steps/moe.hpp"

namespace plumb::detail {

struct RepackParams {
  Pending<RepackJob> jobs[2];
  int prefetched_chunks[2];  ///< While the kernel before ends.
  bool release_early;
};

extern const Entry<RepackParams> kRepackHalves, kRepackFloats;
extern const StepEntry<Permute> kPermute;

namespace convert {

struct QuantizeParams {
  Pending<QuantizeJob> job;
  TilePrefetch prefetch;
  bool backwards;  ///< Measuring is, so that the next launch starts with what L2 still holds.
  bool release_early;
};

struct QuantizeRowsParams {
  Pending<AlignedRows<Half>> values;
  Pending<AlignedRows<Byte>> codes;
  Pending<Operand> scales;
  QuantizeRows::Shape shape;
  DType type;  ///< Of the codes.
  bool release_early;
};

const Entry<QuantizeRowsParams>& quantize_rows_entry(DType values, int runs, bool rounds);
const Entry<QuantizeParams>& quantize_entry(DType values, Format format);
const StepEntry<QuantizeBoth>& quantize_both_entry(DType values);
const StepEntry<DequantizeJob>& dequantize_entry(Format format);
extern const StepEntry<QuantizeInt4> kQuantizeInt4;
extern const StepEntry<Clear> kClear;
extern const StepEntry<ScaleAlphas> kScaleAlphas;
extern const StepEntry<Relayout> kRelayout;

}  // namespace convert

namespace moe {

/// An instance for each Access.
template <class Job>
using Entries = StepEntry<ByWarps<Job>>[3];

extern const StepEntry<ByWarps<Sort>> kRankSpans, kScanSpans;
extern const StepEntry<ByWarps<Gather>> kListTokens, kSortByExperts;
extern const Entries<Gather> kGather;
extern const Entries<Combine> kCombine;
extern const Entries<ApplyGate> kApplyGate;
extern const Entries<GateBackward> kGateBackward;
extern const StepEntry<ByWarps<GateBackward>> kAddDots;

}  // namespace moe
}  // namespace plumb::detail
