#include "runtime/convert.hpp"

#include <algorithm>

#include "kernels/convert/entries.hpp"
#include "plan/refuse.hpp"
#include "plumb/core/arena.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/quantized.hpp"

namespace plumb::detail {
namespace convert {
namespace {

/// Every kernel here strides over its work.
int blocks_for(const Queue& queue, std::int64_t items) { return queue.at_most_allowed(clamp_to(items, 1 << 30)); }

/// A kernel that takes a tile to a block, of either size.
template <class Params>
class TileLauncher {
 public:
  explicit TileLauncher(Entry<Params> entry)
      : fewest_({entry.function, kFewestThreads, entry.shared_bytes}), most_(entry) {}

  void operator()(const Queue& queue, const Grid& grid, const Params& params) {
    (grid.threads == kFewestThreads ? fewest_ : most_)(queue, blocks_for(queue, grid.tiles), 1, params);
  }

 private:
  Launcher<Params> fewest_, most_;
};

void quantize(const Queue& queue, const Conversion& conversion, const QuantizePlan& plan, Maxima maxima, bool spread) {
  static Launcher launch_clear(clear_entry());
  static TileLauncher launch_bf16(quantize_entry(DType::bf16));
  static TileLauncher launch_f16(quantize_entry(DType::f16));
  static TileLauncher launch_f32(quantize_entry(DType::f32));
  const DType type = conversion.values.type;
  auto& launch = type == DType::bf16 ? launch_bf16 : (type == DType::f16 ? launch_f16 : launch_f32);
  const auto run = [&](Pass pass, Warming warming) {
    const QuantizeJob job{plan, conversion.codes, conversion.scaling, maxima, conversion.rounding, spread, pass};
    launch(queue, plan.grid, {job, warming, queue.release_early()});
  };
  if (plan.clears) {
    launch_clear(queue, blocks_for(queue, ceil_div(plan.maxima, kMostThreads)), 1,
                 {maxima, plan.maxima, queue.release_early()});
  }
  const bool once = plan.reads_once(queue.at_most_allowed(gpu_facts(queue.device).sms));
  const Warming warming = plan_warming(plan, once);
  if (once || plan.maxima == 0) return run(once ? Pass::both : Pass::write, warming);
  run(Pass::measure, warming);
  run(Pass::write, {});
}

void dequantize(const Queue& queue, const Conversion& conversion) {
  static TileLauncher launch_fp8(dequantize_entry(false));
  static TileLauncher launch_fp4(dequantize_entry(true));
  const bool fp4 = is_fp4(conversion.scaling.format);
  const auto aligned = [](const Operand& operand, int bytes) {
    const std::uint64_t moves = operand.address | (operand.row_stride | operand.batch_stride) * size_of(operand.type);
    return operand.col_stride == 1 && moves % bytes == 0;
  };
  const Operand& values = conversion.values;
  const bool by_rows = magnitude(values.col_stride) <= magnitude(values.row_stride) || values.row_stride == 0;
  const DequantizeJob job{grid_of(conversion.batch, conversion.rows, conversion.k, conversion.offsets, by_rows), values,
                          conversion.codes, conversion.scaling,
                          aligned(values, 16) && aligned(conversion.codes, fp4 ? 4 : 8)};
  (fp4 ? launch_fp4 : launch_fp8)(queue, job.grid, {job, queue.release_early()});
}

void repack(const Queue& queue, const Staging& staging) {
  static Launcher launch(relay_entry());
  RelayParams params{.release_early = queue.release_early()};
  int jobs = 0;
  std::int64_t tiles = 0;
  const auto add = [&](const std::optional<Repack>& copy) {
    if (!copy) return;
    const Source source = source_of(copy->from, copy->batch, copy->rows, copy->length);
    Grid grid = grid_of(copy->batch, copy->rows, copy->length, copy->offsets, copy->tiled || !source.crosswise());
    grid.threads = launch.threads();
    tiles += grid.tiles;
    params.jobs[jobs] = RelayJob{grid, source, {.scales = copy->from, .tiled = copy->tiled}, copy->to};
    std::fill(params.ends + jobs++, std::end(params.ends), tiles);
  };
  for (const Passes& passes : staging.passes) {
    add(passes.repack);
    add(passes.repack_scales);
  }
  if (jobs > 0) launch(queue, blocks_for(queue, tiles), 1, params);
}

struct QuantizeWorkspace {
  Arena<16> arena;
  Slot<std::uint32_t, 16> maxima;

  explicit QuantizeWorkspace(const QuantizePlan& plan) : maxima(arena.add<std::uint32_t, 16>(plan.maxima)) {}
};

}  // namespace

void run_passes(const Queue& queue, const Staging& staging) {
  static Launcher launch_alphas(alphas_entry());
  if (staging.alphas.count > 0) {
    launch_alphas(queue, blocks_for(queue, ceil_div(staging.alphas.count, kMostThreads)), 1,
                  {staging.alphas, queue.release_early()});
  }
  repack(queue, staging);
  for (const Passes& passes : staging.passes) {
    if (passes.dequantize) dequantize(queue, *passes.dequantize);
    if (passes.quantize) {
      quantize(queue, *passes.quantize, plan_quantize(*passes.quantize),
               unsafe_assume<std::uint32_t, Space::global>(passes.maxima), passes.quantize->offsets.count >= 0);
    }
  }
}

}  // namespace convert

namespace gpu::quantized {

std::size_t workspace_size(const Conversion& conversion) {
  gpu_facts(conversion.device);
  return conversion.empty() ? 0 : convert::QuantizeWorkspace(convert::plan_quantize(conversion)).arena.bytes();
}

void quantize(const Conversion& conversion, void* workspace, std::size_t workspace_limit, void* stream) {
  gpu_facts(conversion.device);
  if (conversion.empty()) return;
  const convert::QuantizePlan plan = convert::plan_quantize(conversion);
  const convert::QuantizeWorkspace slots(plan);
  if (workspace_limit < slots.arena.bytes()) {
    refuse("workspace_bytes is ", workspace_limit,
           ", but quantising needs all that was queried: ", slots.arena.bytes());
  }
  const DeviceScope scope(conversion.device);
  require_device_memory(conversion, workspace, slots.arena.bytes());
  convert::quantize({conversion.device, static_cast<cudaStream_t>(stream), conversion.options}, conversion, plan,
                    slots.arena.bind(global_ptr(static_cast<std::byte*>(workspace)))[slots.maxima], false);
}

void dequantize(const Conversion& conversion, void* stream) {
  gpu_facts(conversion.device);
  if (conversion.empty()) return;
  const DeviceScope scope(conversion.device);
  require_device_memory(conversion, nullptr, 0);
  convert::dequantize({conversion.device, static_cast<cudaStream_t>(stream), conversion.options}, conversion);
}

}  // namespace gpu::quantized
}  // namespace plumb::detail
