// A plan is up to three launches, chained by PDL: repack, multiply, reduce.
#include "runtime/execute.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kernels/instance.hpp"
#include "kernels/lines_view.hpp"
#include "runtime/fp4_weights.hpp"
#include "runtime/launcher.hpp"

namespace plumb::detail {
namespace {

/// The multiplication, in the kernel's terms.
struct Product {
  Lines a, b;
  DType type_a, type_b;
  Scaling scaling_a, scaling_b;
  Promotion promotion;
  Destination destination;
};

template <class Kernel>
typename Kernel::MathParams feeds_for(const Plan& plan, const Product& product) {
  constexpr KernelSpec kSpec = Kernel::kSpec;
  const ClusterShape cluster = plan.tiling.cluster;
  const FeedShape shape_a{product.a.major, kSpec.tile_m, cluster.n, plan.evict_a};
  const FeedShape shape_b{product.b.major, kSpec.tile_n, cluster.m, plan.evict_b};
  if constexpr (kSpec.family == Family::fp8) {
    return {make_feed(aligned_view<Byte>(product.a), shape_a),
            make_feed(aligned_view<Byte>(product.b), shape_b),
            {product.scaling_a, product.scaling_b},
            cluster,
            {product.type_a, product.type_b},
            product.promotion,
            plan.warm_steps};
  } else if constexpr (kSpec.family == Family::fp4) {
    const auto box_rows = feed_geometry(shape_a, 1, product.a.count).box_rows;
    return {make_fp4_weights<kSpec.tile_k()>(product.a, product.scaling_a, plan.tiling.batch, box_rows, plan.evict_a),
            make_feed(aligned_view(product.b), shape_b),
            {product.scaling_a, product.scaling_b},
            cluster,
            product.type_b,
            plan.warm_steps};
  } else if constexpr (kSpec.shifted()) {
    return {make_shifted_feed<kSpec.tile_m, Kernel::kShiftedMajor>(shiftable_view(product.a), plan.evict_a),
            make_feed(aligned_view(product.b), shape_b), cluster, product.type_b, plan.warm_steps};
  } else {
    return {make_feed(aligned_view(product.a), shape_a), make_feed(aligned_view(product.b), shape_b), cluster,
            product.type_b, plan.warm_steps};
  }
}

template <class Kernel>
typename Kernel::Params params_for(const Queue& queue, const Plan& plan, const Product& product) {
  const DenseSchedule schedule(plan.tiling);
  if constexpr (Kernel::kSpec.hopper()) {
    return {feeds_for<Kernel>(plan, product), schedule, product.destination, queue.release_early()};
  } else {
    return {.a = portable_input(product.a),
            .b = portable_input(product.b),
            .schedule = schedule,
            .destination = product.destination,
            .last_step_k = last_step_k(product.a),
            .type = product.type_b,
            .release_early = queue.release_early()};
  }
}

template <std::size_t Index>
void multiply_with(const Queue& queue, const Plan& plan, const Product& product) {
  constexpr KernelSpec kSpec = kCatalog[Index];
  using Kernel = Instance<kSpec.family, kSpec.tile_m, kSpec.tile_n, kSpec.stages>;
  static Launcher launch(Kernel::entry());
  const int cluster = plan.tiling.cluster.size();
  launch(queue, plan.clusters * cluster, cluster, params_for<Kernel>(queue, plan, product));
}

constexpr auto kMultiplyWith = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{&multiply_with<Index>...};
}(std::make_index_sequence<kCatalog.size()>{});

/// The job that copies `lines` to `to`. `lines` then describes the copy.
RepackJob plan_repack(Lines& lines, Ptr<std::byte, Space::global, 16> to) {
  const Lines from = repack_source(lines);
  lines = repacked(lines, to.address());
  const auto chunks_per_line = static_cast<int>(lines.pitch * lines.element_bytes / 16);
  const int chunks = static_cast<int>(lines.batch * lines.count) * chunks_per_line;
  if (lines.batch == 1) lines.batch_stride = 0;
  return {from, to, Divisor(chunks_per_line), Divisor(static_cast<int>(lines.count)), chunks};
}

void repack(const Queue& queue, int element_bytes, const RepackJob& a, const RepackJob& b) {
  static Launcher launch_half(repack_entry(2));
  static Launcher launch_float(repack_entry(4));
  auto& launch = element_bytes == 2 ? launch_half : launch_float;
  constexpr int kMostBlocks = 1 << 16;  // Keeps a stride past the last chunk within 32 bits.
  const int blocks =
      std::min(kMostBlocks, ceil_div(std::max(a.chunks, b.chunks), launch.threads() * kRepackChunksPerThread));
  launch(queue, queue.at_most_allowed(blocks), 1, {{a, b}, queue.release_early()});
}

Output partial_output(const Plan& plan, Ptr<float, Space::global, 16> partials) {
  const PartialShape shape = partial_shape(plan);
  return {.d = {partials.address(), std::int64_t{shape.rows} * shape.pitch, shape.pitch, 1, DType::f32}};
}

void reduce(const Queue& queue, const Plan& plan, const Destination& destination) {
  static Launcher launch(reduce_entry());
  const PartialShape shape = partial_shape(plan);
  const int splits = plan.tiling.splits;
  const int quads_per_tile = shape.rows * shape.pitch / 4;
  const int quads = shape.slots / splits * quads_per_tile;
  // Four splits are one round of loads for a lane.
  const int lanes = std::min(8, static_cast<int>(std::bit_ceil<unsigned>(ceil_div(splits, 4))));
  launch(queue, queue.at_most_allowed(ceil_div(quads * lanes, launch.threads())), 1,
         {DenseSchedule(plan.tiling), destination, Divisor(shape.pitch / 4), Divisor(quads_per_tile), quads, lanes,
          queue.release_early()});
}

}  // namespace

void execute(const Problem& problem, const Profile& profile, const Plan& plan, void* workspace, cudaStream_t stream) {
  const Queue queue{problem.device, stream, problem.options};
  const WorkspacePlan slots(profile, plan);
  const auto memory = slots.arena.bind(global_ptr(static_cast<std::byte*>(workspace)));

  const Output output = plan.swap && !plan.writes_transposed() ? problem.output.transposed() : problem.output;
  Product product{lines_of_a(problem),
                  lines_of_b(problem),
                  problem.a.type,
                  problem.b.type,
                  problem.a_scaling,
                  problem.b_scaling,
                  plan.promotion(profile),
                  {{output, partial_output(plan, memory[slots.partials])},
                   plan.writes_transposed(),
                   output.plain() && !plan.writes_transposed()}};
  if (plan.swap) {
    std::swap(product.a, product.b);
    std::swap(product.type_a, product.type_b);
    std::swap(product.scaling_a, product.scaling_b);
  }

  if (plan.repack_a || plan.repack_b) {
    repack(queue, profile.element_bytes, plan.repack_a ? plan_repack(product.a, memory[slots.a]) : RepackJob{},
           plan.repack_b ? plan_repack(product.b, memory[slots.b]) : RepackJob{});
  }
  kMultiplyWith[plan.kernel](queue, plan, product);
  if (plan.tiling.splits > 1) reduce(queue, plan, product.destination);
}

}  // namespace plumb::detail
