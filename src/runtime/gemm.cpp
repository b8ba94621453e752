// Turns a product's step into its kernel's parameter, tensor maps and all.
#include <algorithm>
#include <array>
#include <utility>

#include "kernels/gemm/params.hpp"
#include "kernels/groups/entries.hpp"
#include "kernels/lines_view.hpp"
#include "runtime/steps.hpp"

namespace plumb::detail {
namespace {

// ---- Tensor maps

template <class Tile>
TensorMap<Tile, 3> map_of(const Lines& lines, int box_rows = Tile::kRows) {
  return make_load_map<Tile>(aligned_view<typename Tile::Element>(lines).value(), box_rows);
}

template <class T = Half>
FeedOf<T> feed_of(const GemmInput& input, FeedShape shape) {
  return make_feed(aligned_view<T>(input.lines).value(), shape);
}

Lines scale_lines(const GemmInput& input, std::int64_t batch) {
  const Scaling& scaling = input.scaling;
  const std::int64_t cols = scale_cols(scaling.format, input.lines.length * 8 / row_of(scaling.format).bits);
  if (scaling.tiled) return lines_of_tiles(scaling, batch, input.lines.count, cols);
  Operand scales = scaling.scales;
  scales.address = scaling.address_of(0, 0, 0);
  return lines_of(scales, batch, input.lines.count, cols);
}

template <KernelRow Row>
  requires(!Row.by_words())
Fp4Weights<Row.tile_k> weights_of(const GemmInput& input, std::int64_t batch, Multiple<8> box_rows, Eviction eviction) {
  using Weights = Fp4Weights<Row.tile_k>;
  const Lines scales = scale_lines(input, batch);
  return {.codes = map_of<typename Weights::Codes>(input.lines, box_rows.value()),
          .scales = map_of<typename Weights::Scales>(scales, box_rows.value()),
          .box_rows = box_rows,
          .codes_batch_mask = input.lines.batch > 1 ? -1 : 0,
          .scales_batch_mask = scales.batch > 1 ? -1 : 0,
          .eviction = eviction,
          .format = input.scaling.format};
}

/// A box holds the scales of `rows` rows, or of their whole tile.
TensorMap<TiledScales, 3> map_of_tiles(Lines scales, int rows) {
  scales.element_bytes = sizeof(TiledScales::Element);
  for (std::int64_t* bytes : {&scales.length, &scales.pitch, &scales.batch_stride}) *bytes /= scales.element_bytes;
  return map_of<TiledScales>(scales, ceil_div(rows, 128));
}

template <KernelRow Row>
  requires(Row.by_words())
WordWeights<Row.tile_k> weights_of(const GemmInput& input, std::int64_t /*batch*/, Multiple<8> box_rows,
                                   Eviction eviction) {
  const Scaling& scaling = input.scaling;
  const std::int64_t groups = scaling.columns(2 * input.lines.length);
  const WordRows scales = word_rows(scaling.scales, scaling.first_row, groups);
  const WordRows zero_points = word_rows(scaling.zero_points, scaling.first_row, groups);
  const auto in_step = static_cast<int>(scaling.columns(Row.w4a8() ? kW4a8SpanK : Row.tile_k));
  return {.codes = map_of<typename WordWeights<Row.tile_k>::Codes>(input.lines, box_rows.value()),
          .scales = scales,
          .zero_points = zero_points,
          .box_rows = box_rows,
          .codes_batch_mask = input.lines.batch > 1 ? -1 : 0,
          .rows = static_cast<int>(input.lines.count),
          .group_shift = scaling.depth_shift(),
          .scale_words = scales.words_for(size_of(scaling.scales.type) * in_step),
          .zero_words = zero_points.words_for(in_step),
          .eviction = eviction,
          .scale_type = scaling.scales.type};
}

template <class T, int Rows, int Bytes = 128>
sm120::Input<T, Rows, Bytes> sm120_input(const GemmInput& input, std::int64_t batch) {
  sm120::Input<T, Rows, Bytes> maps{
      .shared_codes = input.lines.batch == 1, .major = input.lines.major, .tiled = input.scaling.tiled};
  if (maps.major == Major::k) {
    maps.codes = map_of<sm120::OperandTile<T, Rows, Bytes>>(input.lines);
  } else {
    maps.strips = map_of<sm120::Strip>(input.lines);
  }
  if (!is_block_scaled(input.scaling.format)) return maps;
  const Lines scales = scale_lines(input, batch);
  maps.shared_scales = scales.batch == 1;
  if (maps.tiled) {
    maps.tiled_scales = map_of_tiles(scales, Rows);
  } else {
    maps.row_scales = map_of<sm120::RowScales<Rows>>(scales);
  }
  return maps;
}

template <KernelRow Row>
GemmParams<Row> sm120_params(const GemmInput& a, const GemmInput& b, std::int64_t batch, const auto& items,
                             const Output& partials, bool release_early) {
  using T = sm120::Element<Row>;
  return {sm120_input<T, Row.tile_m, sm120::kStepBytesOfA<Row>>(a, batch),
          sm120_input<T, Row.tile_n>(b, batch),
          items,
          partials,
          a.type,
          b.type,
          a.scaling.format,
          has_k_blocks(a.scaling.format) || has_k_blocks(b.scaling.format),
          release_early};
}

/// A block loads its rows of A and half of B, but the scales of all of B.
template <KernelRow Row>
sm100::BlockScaledInputs sm100_inputs(const GemmInput& a, const GemmInput& b, std::int64_t batch, Eviction evict_a) {
  const auto input_of = [&](const GemmInput& input, int code_rows, int scale_rows) {
    const Lines scales = scale_lines(input, batch);
    sm100::BlockScaledInput maps{.codes = map_of<FeedBoxOf<Byte>>(input.lines, code_rows),
                                 .codes_batch_mask = input.lines.batch > 1 ? -1 : 0,
                                 .scales_batch_mask = scales.batch > 1 ? -1 : 0,
                                 .tiled = input.scaling.tiled};
    if (maps.tiled) {
      maps.tiled_scales = map_of_tiles(scales, scale_rows);
    } else {
      maps.row_scales = map_of<sm100::ScaleBand>(scales, scale_rows);
    }
    return maps;
  };
  return {{input_of(a, Row.tile_m, Row.tile_m), input_of(b, Row.tile_n / 2, Row.tile_n)},
          {a.scaling, b.scaling},
          a.scaling.format,
          {a.type, b.type},
          evict_a};
}

// ---- Dense products

/// Gives an operand's last tiles a feed of their own, if that spares TMA enough lines.
template <class FeedA, class T>
void add_edge(Feeds<FeedA, T>& feeds, int operand, const Lines& lines, FeedShape shape) {
  constexpr int kFewestSparedBytes = 16 * 128;
  const auto extent = static_cast<int>(lines.major == Major::k ? lines.count : lines.length);
  const int left = extent % shape.tile, first = extent - left;
  if (first == 0 || fit_of(lines) != Fit::aligned) return;
  // With nothing left, there may still be a tile that only serves its cluster.
  const int tiles = operand == 0 ? feeds.cluster.m : feeds.cluster.n;
  if (left == 0 && first / shape.tile % tiles == 0) return;
  const FeedGeometry thin = feed_geometry<T>(shape, lines.batch, std::max(left, 1));
  if (feed_geometry<T>(shape, lines.batch, extent).bytes - thin.bytes < kFewestSparedBytes) return;
  feeds.first_at_edge[operand] = first;
  feeds.edges[operand] = {map_of<FeedBoxOf<T>>(lines, thin.box_rows.value()), thin};
}

template <KernelRow Row>
auto feeds_of(const Gemm& step) -> decltype(GemmParams<Row>::math) {
  const auto& [choice, a, b, outputs, promotion, walk, pre_activation] = step;
  const ClusterShape cluster = choice.tiling.cluster;
  const FeedShape shape_a{a.lines.major, Row.tile_m, cluster.n, choice.evict_a};
  const FeedShape shape_b{b.lines.major, Row.tile_n, sharers_of_b(cluster, Row.paired(), b.lines.major),
                          choice.evict_b};
  const auto with_edges = [&]<class FeedA, class T>(Feeds<FeedA, T>&& feeds) {
    if (Row.wgmma() && !Row.shifted()) add_edge(feeds, 0, step.a.lines, shape_a);
    if (Row.wgmma()) add_edge(feeds, 1, step.b.lines, shape_b);
    return feeds;
  };
  if constexpr (Row.paired() && Row.block_scaled()) {
    return sm100_inputs<Row>(a, b, choice.tiling.batch, choice.evict_a);
  } else if constexpr (Row.loop_row().reads == Reads::fp8_by_fp8) {
    return {with_edges(Feeds<FeedOf<Byte>, Byte>{feed_of<Byte>(a, shape_a), feed_of<Byte>(b, shape_b), cluster, b.type,
                                                 choice.prefetch_steps}),
            {a.scaling, b.scaling},
            {a.type, b.type},
            promotion,
            a.scaling.format == Format::fp8_tensor && b.scaling.format == Format::fp8_tensor};
  } else if constexpr (Row.decodes()) {
    const auto box_rows = feed_geometry(shape_a, 1, a.lines.count).box_rows;
    return {weights_of<Row>(a, choice.tiling.batch, box_rows, choice.evict_a),
            feed_of<std::conditional_t<Row.w4a8(), Byte, Half>>(b, shape_b),
            {a.scaling, b.scaling},
            cluster,
            b.type,
            choice.prefetch_steps,
            choice.permute_b};
  } else if constexpr (Row.wgmma_floats()) {
    using T = FloatElement<Row>;
    const auto gathers = [](const GemmInput& input) { return fit_of(input.lines) != Fit::aligned; };
    const auto feed = [&](const GemmInput& input, FeedShape shape) {
      return gathers(input) ? FeedOf<T>{.geometry = {.major = shape.major}} : feed_of<T>(input, shape);
    };
    return {with_edges(Feeds<FeedOf<T>, T>{feed(a, shape_a), feed(b, shape_b), cluster, b.type, choice.prefetch_steps}),
            {a.lines, b.lines},
            {gathers(a), gathers(b)}};
  } else if constexpr (Row.shifted()) {
    return with_edges(decltype(GemmParams<Row>::math){
        make_shifted_feed<Row.tile_m, kShiftedMajor<Row>>(shiftable_view(a.lines), choice.evict_a), feed_of(b, shape_b),
        cluster, b.type, choice.prefetch_steps});
  } else {
    return with_edges(Feeds<Feed>{feed_of(a, shape_a), feed_of(b, shape_b), cluster, b.type, choice.prefetch_steps});
  }
}

Output partials_of(const GemmOutputs& outputs) {
  const auto& [first, slot_stride, row_stride] = outputs.partials;
  return {.d = {first.address(), slot_stride.value(), row_stride.value(), 1, DType::f32}};
}

/// Whether the output would be plain but for its activation and this term, whose 16-bit values are aligned rows.
bool adds_only(Output output, Operand Output::* term) {
  const Operand values = std::exchange(output.*term, {});
  output.activation = Activation::none;
  return size_of(values.type) == 2 && aligned_rows<Half>(values) && output.plain();
}

Destination destination_of(const Gemm& step) {
  const auto& [result, partials, transposed] = step.outputs;
  const bool whole = (transposed ? step.choice.tiling.m : step.choice.tiling.n) % 8 == 0;
  const bool biased = whole && result.bias.row_stride == 0 && adds_only(result, &Output::bias);
  const bool adds_c = whole && !transposed && adds_only(result, &Output::c);
  Destination to{{result, partials_of(step.outputs)}, transposed, result.plain(), biased};
  to.last_in_background = step.choice.tiling.steps <= 3;
  // Blocks that start late should leave the fetching of instructions to their writers, unless a term must be loaded.
  const bool pays = to.plain ? step.choice.leaves_room : biased || adds_c;
  if (!whole || !pays) return to;
  if (const auto d = aligned_rows<Half>(result.d)) {
    to.foreseen = true;
    to.chunks_of_d = *d;
    if (!to.plain) to.chunks_of_term = aligned_rows<Half>(biased ? result.bias : result.c).value();
  }
  return to;
}

DenseItems items_of(const Gemm& step) {
  return {{.output = step.outputs.result,
           .tiling = step.choice.tiling,
           .inputs = {portable_input(step.a.lines), portable_input(step.b.lines)},
           .scalings = {step.a.scaling, step.b.scaling},
           .types = {step.a.type, step.b.type},
           .transposed = step.outputs.transposed},
          DenseSchedule(step.choice.tiling)};
}

warp_tiles::Params warp_params(const Gemm& step, bool release_early) {
  const Lines &a = step.a.lines, &b = step.b.lines;
  const Output& output = step.outputs.result;
  const Tiling& tiling = step.choice.tiling;
  const Ways ways = step.choice.ways;
  const auto chunks = aligned_rows<Half>(output.d);
  return {.a = warp_tiles::Input(a),
          .b = warp_tiles::Input(b),
          .shape = {tiling.m, tiling.n, static_cast<int>(a.k()), tiling.items(), Divisor(tiling.unit_cols()),
                    Divisor(tiling.unit_rows()), ways.bits,
                    ceil_div(tiling.steps, ways.count()) * step.choice.row().tile_k, step.walk},
          .form_a = {a.major, warp_tiles::load_width(a)},
          .form_b = {b.major, warp_tiles::load_width(b)},
          .type = step.b.type,
          .release_early = release_early,
          .bare = output.bare(),
          .in_chunks = warp_tiles::writes_chunks(output.plain() && chunks, tiling.n, ways.count()),
          .chunks = chunks.value_or(AlignedRows<Half>{}),
          .output = output};
}

template <KernelRow Row>
GemmParams<Row> params_for(const Gemm& step, bool release_early) {
  const Tiling& tiling = step.choice.tiling;
  if constexpr (Row.loop == Loop::wgmma) {
    return {feeds_of<Row>(step),
            DenseSchedule(tiling, step.walk),
            {destination_of(step), step.pre_activation},
            release_early,
            step.choice.lead,
            step.choice.prefetches()};
  } else if constexpr (Row.needs_tma()) {
    return {feeds_of<Row>(step), DenseSchedule(tiling, step.walk), destination_of(step), release_early,
            step.choice.lead,    step.choice.prefetches()};
  } else if constexpr (Row.sm120()) {
    return sm120_params<Row>(step.a, step.b, tiling.batch, items_of(step), partials_of(step.outputs), release_early);
  } else if constexpr (Row.shallow()) {
    const Lines &a = step.a.lines, &b = step.b.lines;
    const Output& output = step.outputs.result;
    return {a,
            b,
            output,
            DenseSchedule(tiling, step.walk),
            static_cast<int>(a.k()),
            a.major,
            b.major,
            step.b.type,
            output.bare(),
            release_early};
  } else if constexpr (Row.by_warps()) {
    return warp_params(step, release_early);
  } else if constexpr (Row.direct()) {
    using Input = direct::Input<direct::Element<Row>>;
    return {Input(step.a.lines), Input(step.b.lines), direct::shape_of(step), destination_of(step), release_early};
  } else if constexpr (Row.loop == Loop::mma_fp8) {
    return {.items = items_of(step), .release_early = release_early};
  } else {
    return {portable_input(step.a.lines),
            portable_input(step.b.lines),
            DenseSchedule(tiling, step.walk),
            destination_of(step),
            last_step_k(step.a.lines),
            step.b.type,
            release_early};
  }
}

// ---- Groups

template <KernelRow Row>
GemmParams<Row> params_for(const GroupedGemm& step, bool release_early) {
  const GateParams gate = gate_params(step.gate, step.d, step.n);
  const GroupedFeeds groups{step.table, {step.cluster, 1}, step.b.type, step.promotion, step.permuted, gate.bands()};
  if constexpr (Row.sm120()) {
    return sm120_params<Row>(step.a, step.b, step.batch, step.table, {}, release_early);
  } else if constexpr (!Row.needs_tma()) {
    return {step.table, gate, step.b.type, release_early};
  } else if constexpr (Row.decodes()) {
    const int rows = step.gate.in_halves() ? RowBands::kRows
                                           : static_cast<int>(std::min<std::int64_t>(step.a.lines.count, Row.tile_m));
    return {{weights_of<Row>(step.a, step.batch, round_up<8>(rows), step.evict_a), groups},
            step.table,
            gate,
            release_early};
  } else if constexpr (Row.paired() && Row.block_scaled()) {
    return {sm100_inputs<Row>(step.a, step.b, step.batch, step.evict_a), step.table, gate, release_early};
  } else if constexpr (Row.runs == kGateGradient) {
    return {groups, step.table, step.gradient, release_early};
  } else if constexpr (Row.runs == kGatheringGateGradient) {
    return {{groups, step.picked.rows}, step.table, step.gradient, release_early};
  } else if constexpr (Row.runs == kGathering) {
    return {{groups, step.picked.rows}, step.table, gate, release_early};
  } else if constexpr (Row.gathers_k()) {
    return {{groups, step.picked}, step.table, gate, release_early};
  } else {
    return {groups, step.table, gate, release_early};
  }
}

// ---- From a row's number to its types

template <class Step, int Index>
void launch_row(const Step& step, const Queue& queue, LaunchShape shape) {
  constexpr KernelRow kRow = kKernels[Index];
  if constexpr (!kRow.streams() && !kRow.light() && (kRow.runs == kDense) == std::is_same_v<Step, Gemm>) {
    const GemmParams<kRow> params = params_for<kRow>(step, queue.release_early());
    launch_entry(entry_in<kRow.unit>(Index), queue, shape, &params);
  }
}

template <class Step>
constexpr auto kLaunchRow = []<int... Index>(std::integer_sequence<int, Index...>) {
  return std::array{&launch_row<Step, Index>...};
}(std::make_integer_sequence<int, kKernels.size()>{});

template <class T>
void make_models(MapModels& models, const GroupTable& table) {
  for (const int promoted : {0, 1}) {
    const Lines anywhere{.address = table.maps.align_up<256>().address(),
                         .count = 1,
                         .length = (128 << promoted) / int{sizeof(T)},
                         .element_bytes = sizeof(T)};
    models.set(promoted, map_of<FeedBoxOf<T>>(anywhere));
  }
}

template <int Products>
void set_up_with(const Entry<SetUpsParams<Products>>& entry, std::span<const SetUpGroups* const> steps,
                 const Queue& queue) {
  const SetUpGroups& first = *steps.front();
  SetUpsParams<Products> params{.release_early = queue.release_early()};
  int blocks = 0;
  for (int index = 0; index < Products; ++index) {
    if (index < std::ssize(steps)) {
      params.steps[index] = *steps[index];
      blocks += steps[index]->table_blocks;
    }
    params.block_ends[index] = blocks;
  }
  const Problem& problem = first.problem;
  if (first.kernels.hopper && problem.a.type == DType::f32) {
    problem.options.tf32 ? make_models<Tf32>(params.models, first.table)
                         : make_models<float>(params.models, first.table);
  } else if (first.kernels.hopper) {
    const bool bytes = size_of(problem.a.type) == 1 && size_of(problem.b.type) == 1;
    bytes ? make_models<Byte>(params.models, first.table) : make_models<Half>(params.models, first.table);
  }
  launch(entry, queue, {blocks + first.prefetch.tiles}, params);
}

}  // namespace

void launch_step(const Gemm& step, const Queue& queue) {
  const int cluster = step.choice.tiling.cluster.size();
  Queue own = queue;
  own.options.pdl &= step.choice.starts_early;
  kLaunchRow<Gemm>[step.choice.kernel](step, own, {step.choice.clusters * cluster, cluster});
}

void launch_step(const GroupedGemm& step, const Queue& queue) {
  kLaunchRow<GroupedGemm>[step.kernel](step, queue, {step.blocks, step.cluster});
}

void launch_set_ups(std::span<const SetUpGroups* const> steps, const Queue& queue) {
  const SetUpGroups& first = *steps.front();
  if (!first.kernels.hopper) return set_up_with(kPortableSetUp, steps, queue);
  if (steps.size() == 1) {
    const auto entry = gpu_target(queue.device).arch == Arch::sm100 ? sm100_set_up_entry : hopper_set_up_entry;
    return set_up_with(entry(first.form(), first.general()), steps, queue);
  }
  if (steps.size() == 2 && first.of_experts() && steps.back()->form() == first.form())
    return set_up_with(experts_set_up_entry(first.form(), first.general()), steps, queue);
  set_up_with(kJoinedSetUp, steps, queue);
}

}  // namespace plumb::detail
