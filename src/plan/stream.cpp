// Plans the streaming kernel, which steps/stream.hpp describes.
#include <algorithm>
#include <optional>
#include <utility>

#include "plan/cost_model.hpp"
#include "plan/halves.hpp"
#include "plan/routes.hpp"

namespace plumb::detail {
namespace stream {
namespace {

constexpr std::int64_t kLeastK = kSliceK / 2;
constexpr std::int64_t kMostExtent = 1 << 22;
constexpr std::int64_t kMostOutputs = 1 << 30;

std::optional<ScaleRows> scale_rows_of(const Scaling& scaling) {
  const Operand& x = scaling.scales;
  const auto first = unsafe_assume<Byte, Space::global>(scaling.address_of(0, 0, 0)).aligned<4>();
  const auto batch_stride = as_multiple<4>(x.batch_stride);
  const bool in_words = scaling.format == Format::mxfp4 || x.row_stride % 4 == 0;
  if (scaling.tiled || x.col_stride != 1 || !first || !batch_stride || x.row_stride < 0 || x.batch_stride < 0 ||
      !in_words)
    return std::nullopt;
  return ScaleRows{*first, *batch_stride, x.row_stride};
}

/// Without the distances between rounds.
std::optional<GroupScales> group_scales_of(const Scaling& scaling, std::int64_t k) {
  const std::int64_t groups = scaling.columns(k);
  if (!has_contiguous_rows(scaling.scales, groups) || !has_contiguous_rows(scaling.zero_points, groups))
    return std::nullopt;
  const GroupScales found{.scales = word_rows(scaling.scales, scaling.first_row, groups),
                          .zero_points = word_rows(scaling.zero_points, scaling.first_row, groups),
                          .type = scaling.scales.type};
  const auto in_slice = static_cast<int>(scaling.columns(kSliceK));
  const auto fits = [](const WordRows& rows, int bytes, int room) {
    return rows.batch_stride % 4 == 0 && 4 * rows.words_for(bytes) <= room;
  };
  if (!fits(found.scales, 2 * in_slice, kScaleBytes) || !fits(found.zero_points, in_slice, kZeroPointBytes))
    return std::nullopt;
  return found;
}

/// The weights are `problem`'s A.
std::optional<Shape> shape_of(const Planner& planner, const Problem& problem, int groups) {
  const bool whole = problem.m % kTileRows == 0 && problem.m <= kMostExtent && problem.m * problem.n <= kMostOutputs &&
                     problem.k % 32 == 0 && problem.k >= kLeastK && problem.k <= kMostExtent;
  const auto fits = [&](int held_rounds) {
    return std::cmp_less_equal(SharedPlan(problem.a_scaling.format, held_rounds).bytes(), planner.target.shared_bytes);
  };
  if (!whole || !fits(kFewestHeldRounds)) return std::nullopt;
  const int sms = planner.sms();
  const int all_slices = ceil_div(static_cast<int>(problem.k), kSliceK);
  const int splits = ceil_div(all_slices, kWarps);
  const Format format = problem.a_scaling.format;
  const bool measures_rows = is_fp8(format) && !has_k_blocks(format);
  const int rows = static_cast<int>(problem.n);
  const int dense_bands = groups == 0 ? ceil_div(rows, kBandRows) : 1;
  if (splits * dense_bands > (measures_rows ? 1 : sms)) return std::nullopt;
  int held_rounds = kMostHeldRounds;
  while (!fits(held_rounds)) --held_rounds;
  const int slices = ceil_div(all_slices, splits);
  const int tiles = static_cast<int>(problem.m / kTileRows);
  const int most_bands = groups == 0 ? 1 : std::min(rows, groups + rows / band_rows(format));
  // Few tiles are spread over the blocks before they are spread over a block's warps.
  const int sharers = sms / (splits * dense_bands);
  const int ways = std::min({kWarps / slices, tiles, ceil_div(most_bands * tiles, sharers)});
  const int rounds = ceil_div(tiles, ways);
  return Shape{.rows = rows,
               .tiles = tiles,
               .k = static_cast<int>(problem.k),
               .groups = groups,
               .format = format,
               .group_shift = problem.a_scaling.group_shift,
               .has_zero_points = problem.a_scaling.zero_points.present(),
               .ways = ways,
               .held_rounds = held_rounds,
               .slices = Divisor(slices),
               .splits = Divisor(splits),
               .rounds = Divisor(rounds),
               .blocks_per_split = Divisor(std::min(sharers, most_bands * rounds)),
               .dense_bands = dense_bands};
}

/// The weights are `problem`'s A.
bool has_kernel(const Problem& problem) {
  const Format format = problem.a_scaling.format;
  if (problem.b_scaling.present() || size_of(problem.b.type) != 2 || has_halves(problem.a_scaling)) return false;
  return is_fp8(format) ? problem.a.type == DType::e4m3 : format != Format::mxfp8;
}

Operand in_bytes(Operand weights) {
  weights.batch_stride *= size_of(weights.type);
  weights.row_stride *= size_of(weights.type);
  return weights;
}

std::optional<Gemm> step_for(const Planner& planner, const Problem& given) {
  const bool grouped = given.groups.present();
  const Problem problem = grouped || given.b_scaling.present() ? given.transposed() : given;
  if (!has_kernel(problem) || (given.gate.present() && (!suits_gate(given) || given.gate.quantizes())))
    return std::nullopt;
  const auto codes = aligned_rows<Byte>(in_bytes(problem.a));
  const bool int4 = problem.a_scaling.format == Format::int4;
  const auto scales = is_fp4(problem.a_scaling.format) ? scale_rows_of(problem.a_scaling) : ScaleRows{};
  auto groups = int4 ? group_scales_of(problem.a_scaling, problem.k) : GroupScales{};
  const auto activations = aligned_rows<Half>(problem.b.transposed());
  auto shape = shape_of(planner, problem, grouped ? static_cast<int>(given.batch) : 0);
  if (!codes || !scales || !groups || !activations || !shape) return std::nullopt;

  const RowBands bands = given.gate.bands(problem.m);
  shape->tile_step = bands.row<kTileRows / 2>(kTileRows, 0);
  shape->index_bytes = given.groups.index_bytes;
  const auto round_rows = as_multiple<8>(shape->ways * shape->tile_step).value();
  const auto lower_row = as_multiple<8>(bands.row<kTileRows / 2>(0, 1)).value();
  shape->lower_row = lower_row.value();
  const std::int64_t scale_stride = int4 ? groups->scales.row_stride : scales->row_stride;
  groups->zeros_per_round = groups->zero_points.row_stride * round_rows;
  groups->lower_zeros = groups->zero_points.row_stride * lower_row;
  return Gemm{{.codes = *codes,
               .scales = *scales,
               .activations = *activations,
               .type = problem.b.type,
               .codes_per_round = codes->row_stride * round_rows,
               .lower_codes = codes->row_stride * lower_row,
               .scales_per_round = scale_stride * round_rows,
               .lower_scales = scale_stride * lower_row,
               .globals = {problem.a_scaling.global, problem.b_scaling.global},
               .output = problem.output,
               .plain = problem.output.transposed().plain() && problem.output.d.batch_stride == 0,
               .offsets = given.groups.data,
               .status = given.groups.status},
              given.gate,
              *shape,
              *groups,
              problem.a_scaling};
}

/// See Operands::bare.
Operand bare_sums(const Gemm& step) {
  const Output& output = step.operands.output;
  if (step.shape.splits.value() == 1) return output.bare() ? output.d : Operand{};
  const std::int64_t weights = std::int64_t{step.shape.tiles} * kTileRows;
  return {step.operands.partials.address(), step.shape.rows * weights, 1, weights, DType::f32};
}

/// Rows of `k >> shift` bytes.
std::optional<WholeWords> whole_words(const Gemm& step, std::uintptr_t address, std::int64_t row_bytes, int shift) {
  const auto first = unsafe_assume<Byte, Space::global>(address).aligned<4>();
  const auto row_stride = as_multiple<4>(static_cast<int>(row_bytes));
  if (!first || !row_stride || row_stride->value() != row_bytes || step.shape.k % (std::int64_t{4} << shift) != 0)
    return std::nullopt;
  return WholeWords{*first, *row_stride, std::int64_t{step.shape.ways * kTileRows} * *row_stride};
}

/// The dense kernel is the faster one, wherever it can run.
void choose_kernel(const Target& target, Gemm& step) {
  const Shape& shape = step.shape;
  step.kernel = kernel_for(shape.format);
  if (!target.has_wgmma() || shape.groups > 0 || step.gate.present() || !is_4_bit(shape.format)) return;
  if (std::cmp_greater(DenseSharedPlan(shape.format).bytes(), target.shared_bytes)) return;
  if (target.forced.kernel == step.kernel) return;
  const Scaling& scaling = step.fp8;
  const auto words_of = [&](const Operand& x, int shift) {
    return whole_words(step, x.address_of(0, scaling.first_row, 0), x.row_stride * size_of(x.type), shift);
  };
  const int scale_shift = scaling.depth_shift() - (size_of(scaling.scales.type) - 1);
  const auto scales = words_of(scaling.scales, scale_shift);
  const auto zeros = shape.has_zero_points ? words_of(scaling.zero_points, shape.group_shift) : WholeWords{};
  if (!scales || !zeros) return;
  step.kernel = dense_kernel_for(shape.format);
  step.shape.scale_shift = scale_shift;
  step.shape.four_rows = 4 * step.operands.codes.row_stride;
  step.operands.scale_words = *scales;
  step.operands.zero_words = *zeros;
  step.operands.bare = bare_sums(step);
}

/// For a dense product. Each band decodes all the weights again.
double time_of_bands(const CostModel& costs, const Gemm& step) {
  const Shape& shape = step.shape;
  const double warps = shape.ways * shape.slices.value();
  const double start =
      (step.dense() ? costs.dense_stream_launch : costs.stream_launch) + costs.stream_start_per_warp * warps;
  const double rounds = shape.steps_of(0, 1).count * (costs.stream_round + costs.stream_round_per_warp * warps);
  const double partial_bytes = 4.0 * shape.splits.value() * shape.rows * shape.tiles * kTileRows;
  return start + rounds +
         (shape.splits.value() > 1 ? costs.stream_reduce + partial_bytes / costs.stream_partial_bytes : 0);
}

}  // namespace
}  // namespace stream

bool streams_scales(const Scaling& scaling) { return stream::scale_rows_of(scaling).has_value(); }

bool add_streamed(Planner& planner, const Problem& problem, const moe::Routing* routing) {
  const int forced = planner.target.forced.kernel;
  if (planner.target.arch == Arch::host || problem.empty() || problem.groups.picks != 0) return false;
  const bool in_bands = may_stream_in_bands(problem, planner.target);
  if (!(has_few_rows_to_stream(problem) || in_bands) || (forced != kNoKernel && !kKernels[forced].streams()))
    return false;
  if (routing == nullptr && prefers_narrow_tiles(planner, problem)) return false;
  auto step = stream::step_for(planner, problem);
  return step && planner.try_to([&] {
    step->shape.routes = routing != nullptr;
    if (step->shape.routes) step->routing = *routing;
    const stream::Shape& shape = step->shape;
    const int outputs = shape.rows * shape.tiles * stream::kTileRows;
    const int splits = shape.splits.value();
    if (splits > 1) {
      step->operands.partials = planner.memory.take<float>(std::int64_t{splits} * outputs);
      step->operands.row_groups = planner.memory.take<int>(shape.rows);
    }
    stream::choose_kernel(planner.target, *step);
    if (in_bands && forced == kNoKernel &&
        stream::time_of_bands(*planner.target.costs, *step) > time_in_tiles(problem, planner.target))
      return false;
    planner.add(*step);
    const int blocks = planner.blocks_for(ceil_div(outputs / 4, stream::Reduce::kThreads), 8 * planner.target.sms);
    if (splits > 1) planner.add(stream::Reduce{*step, blocks});
    return problem.groups.present() || planner.fits();
  });
}

}  // namespace plumb::detail
