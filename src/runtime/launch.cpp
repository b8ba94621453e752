// The loop that launches a plan.
#include <algorithm>
#include <utility>

#include "kernels/entries.hpp"
#include "kernels/gemm/params.hpp"
#include "kernels/gemm/sm90/decode_fp4.hpp"
#include "kernels/groups/entries.hpp"
#include "kernels/reduce/params.hpp"
#include "runtime/steps.hpp"

namespace plumb::detail {
namespace {

/// A kernel whose parameter is its step.
template <class Step>
void launch_with(const StepEntry<Step>& entry, const Queue& queue, LaunchShape shape, const Step& step) {
  launch(entry, queue, shape, {step, queue.release_early()});
}

void launch_step(const Repack& step, const Queue& queue) {
  constexpr int kFirstWave = 1 << 18;
  const auto& [a, b] = step.jobs;
  launch(step.element_bytes == 2 ? kRepackHalves : kRepackFloats, queue, {step.blocks},
         {{a, b},
          {std::min(a.chunks, kFirstWave), b.chunks <= kFirstWave - a.chunks ? b.chunks : 0},
          queue.release_early()});
}

void launch_step(const Permute& step, const Queue& queue) { launch_with(kPermute, queue, {step.blocks}, step); }

void launch_step(const DecodeFp4& step, const Queue& queue) {
  launch(kDecodeFp4, queue, {step.blocks}, {step.operands, step.shape, queue.release_early()});
}

void launch_step(const Reduce& step, const Queue& queue) {
  launch(kReduce, queue, {step.blocks},
         {step.outputs, DenseSchedule(step.tiling), step.quads_per_row, step.quads_per_tile, step.quads,
          step.lanes_per_quad, step.outputs.transposed, queue.release_early()});
}

void launch_step(const Upload& step, const Queue& queue) {
  for (std::int64_t first = 0; first < step.words; first += UploadParams::kMostWords) {
    UploadParams params{.to = {step.to + first},
                        .count = static_cast<int>(std::min<std::int64_t>(UploadParams::kMostWords, step.words - first)),
                        .release_early = queue.release_early()};
    std::copy_n(step.from + first, params.count, params.words);
    launch(kUpload, queue, {1}, params);
  }
}

void launch_step(const light::Gemm& step, const Queue& queue) {
  const light::Params params{step.operands, step.shape, queue.release_early()};
  launch_entry(entry_in<Unit::light>(step.kernel), queue, {step.blocks}, &params);
}

// ---- The streaming kernel

stream::Params params_for(const stream::Gemm& step, const Queue& queue) {
  const int n = step.shape.tiles * stream::kTileRows;
  return {
      step.operands, step.shape, queue.release_early(), gate_params(step.gate, step.operands.output.d.transposed(), n),
      step.int4,     step.fp8,   step.routing};
}

void launch_step(const stream::Gemm& step, const Queue& queue) {
  const stream::Params params = params_for(step, queue);
  const auto entry_of = step.dense() ? entry_in<Unit::dense_stream> : entry_in<Unit::stream>;
  launch_entry(
      entry_of(step.kernel), queue,
      {.blocks = step.shape.blocks(), .shared_bytes = step.shared_bytes(), .grid_rows = step.shape.dense_bands},
      &params);
}

void launch_step(const stream::Reduce& step, const Queue& queue) {
  launch(stream::kReduce[int{step.product.gate.present()}], queue, {step.blocks}, params_for(step.product, queue));
}

// ---- Conversions

void launch_step(const convert::Quantize& step, const Queue& queue) {
  launch(convert::quantize_entry(step.values, step.job.scaling.format), queue,
         {.blocks = step.blocks, .threads = step.job.plan.grid.threads},
         {step.job, step.prefetch, step.job.pass == convert::Pass::measure, queue.release_early()});
}

void launch_step(const convert::QuantizeBoth& step, const Queue& queue) {
  launch_with(convert::quantize_both_entry(step.value_type), queue, {step.blocks}, step);
}

void launch_step(const convert::QuantizeRows& step, const Queue& queue) {
  launch(convert::quantize_rows_entry(step.value_type, step.runs, step.rounds), queue,
         {.blocks = step.blocks, .threads = step.threads},
         {step.values, step.codes, step.scales, step.shape, step.code_type, queue.release_early()});
}

void launch_step(const convert::QuantizeInt4& step, const Queue& queue) {
  launch_with(convert::kQuantizeInt4, queue, {step.blocks}, step);
}

void launch_step(const convert::Dequantize& step, const Queue& queue) {
  launch_with(convert::dequantize_entry(step.job.scaling.format), queue,
              {.blocks = step.blocks, .threads = step.job.grid.threads}, step.job);
}

void launch_step(const convert::Clear& step, const Queue& queue) {
  launch_with(convert::kClear, queue, {step.blocks}, step);
}
void launch_step(const convert::Relayout& step, const Queue& queue) {
  launch_with(convert::kRelayout, queue, {step.blocks}, step);
}
void launch_step(const convert::ScaleAlphas& step, const Queue& queue) {
  launch_with(convert::kScaleAlphas, queue, {step.blocks}, step);
}

// ---- The layer of experts

template <class Job>
void launch_by_access(const moe::Entries<Job>& entries, const Queue& queue, const moe::ByWarps<Job>& step) {
  launch_with(entries[static_cast<int>(step.access)], queue, {step.blocks}, step);
}

void launch_step(const moe::SortBySpans& step, const Queue& queue) {
  launch_with<moe::ByWarps<moe::Sort>>(moe::kRankSpans, queue, {step.span_blocks}, step);
  launch_with<moe::ByWarps<moe::Sort>>(moe::kScanSpans, queue, {step.blocks}, step);
}

void launch_step(const moe::ByWarps<moe::Gather>& step, const Queue& queue) {
  if (step.job.padded_rows.present()) return launch_by_access(moe::kGather, queue, step);
  launch_with(step.job.routing.by_experts() ? moe::kSortByExperts : moe::kListTokens, queue, {step.blocks}, step);
}

void launch_step(const moe::ByWarps<moe::ApplyGate>& step, const Queue& queue) {
  launch_by_access(moe::kApplyGate, queue, step);
}
void launch_step(const moe::ByWarps<moe::GateBackward>& step, const Queue& queue) {
  if (step.job.only_adds_dots()) return launch_with(moe::kAddDots, queue, {step.blocks}, step);
  launch_by_access(moe::kGateBackward, queue, step);
}
void launch_step(const moe::ByWarps<moe::Combine>& step, const Queue& queue) {
  launch_by_access(moe::kCombine, queue, step);
}

void launch_step(const HostStep& /*step*/, const Queue& /*queue*/) {
  throw Error(PLUMB_INTERNAL_ERROR, "a plan for the CPU has reached a GPU");
}

}  // namespace

void launch(const Plan& plan, const Queue& queue) {
  const SetUpGroups* set_ups[kMostJoinedSetUps];
  int waiting = 0;
  plan.steps.for_each([&]<class Kind>(const Kind& step) {
    if constexpr (std::is_same_v<Kind, SetUpGroups>) {
      set_ups[waiting++] = &step;
      if (waiting > set_ups[0]->joined) launch_set_ups(std::span(set_ups).first(std::exchange(waiting, 0)), queue);
    } else {
      launch_step(step, queue);
    }
  });
}

}  // namespace plumb::detail
