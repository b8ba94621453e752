#include "runtime/scaled_mma.hpp"

#include <algorithm>
#include <cstdint>

#include "kernels/portable/fp8.hpp"
#include "kernels/sm120/fp4_pair.hpp"

namespace plumb::detail {
namespace {

DenseItems dense_items(const Problem& piece) {
  const Lines a = lines_of_a(piece);
  const Tiling tiling{.batch = static_cast<int>(piece.batch),
                      .m = static_cast<int>(piece.m),
                      .n = static_cast<int>(piece.n),
                      .steps = static_cast<int>(ceil_div(a.major == Major::k ? a.length : a.count, 128)),
                      .tile_m = kGroupTileM,
                      .tile_n = kPortableGroupTileN};
  const GroupRecord record{.output = piece.output,
                           .tiling = tiling,
                           .inputs = {portable_input(a), portable_input(lines_of_b(piece))},
                           .scalings = {piece.a_scaling, piece.b_scaling},
                           .types = {piece.a.type, piece.b.type}};
  return {record, DenseSchedule(tiling)};
}

int blocks_for(const Queue& queue, const DenseItems& items) {
  return queue.at_most_allowed(std::min(items.schedule.items(), gpu_facts(queue.device).sms));
}

template <class Items>
void launch_fp8(const Queue& queue, const Items& items, const GateParams& gate, int blocks) {
  static Launcher launch(portable_fp8_entry<Items>());
  launch(queue, blocks, 1, {items, gate, queue.release_early()});
}

/// TMA wants strides of whole chunks even where there is one row or one matrix.
template <class Tile>
TensorMap<Tile, 3> map_of(const Operand& bytes, std::int64_t matrices, std::int64_t rows, std::int64_t length) {
  const bool shared = bytes.batch_stride == 0;
  return make_load_map<Tile>(View{unsafe_assume<std::uint8_t, Space::global, 16>(bytes.address),
                                  Tuple{shared ? 1 : matrices, rows, length},
                                  Tuple{round_up<16>(shared ? 16 : bytes.batch_stride),
                                        round_up<16>(rows > 1 ? bytes.row_stride : length), Constant<1>{}}});
}

/// `codes` is [batch, rows, K].
fp4::Input fp4_input(const Operand& codes, const Scaling& scaling, const Problem& problem, std::int64_t rows) {
  if (problem.empty() || problem.k == 0) return {};
  Operand scales = scaling.scales;
  scales.address = scaling.address_of(0, 0, 0);
  return {map_of<fp4::CodeTile>(codes, problem.batch, rows, problem.k / 2),
          map_of<fp4::ScaleTile>(scales, problem.batch, rows, scale_cols(scaling.format, problem.k)),
          codes.batch_stride == 0, scales.batch_stride == 0};
}

/// `problem` is the whole product, with the kernel's A and B.
template <class Items>
void launch_fp4(const Queue& queue, const Problem& problem, const Items& items, int blocks) {
  static Launcher launch(fp4::pair_entry<Items>());
  launch(queue, blocks, 1,
         {{fp4_input(problem.a, problem.a_scaling, problem, problem.m),
           fp4_input(problem.b.transposed(), problem.b_scaling, problem, problem.n)},
          items,
          block_k(problem.a_scaling.format),
          queue.release_early()});
}

}  // namespace

void multiply_portable_fp8(const Queue& queue, const Problem& piece) {
  const DenseItems items = dense_items(piece);
  launch_fp8(queue, items, {}, blocks_for(queue, items));
}

void multiply_portable_fp8(const Queue& queue, const GroupTable& table, const GateParams& gate, int sms) {
  launch_fp8(queue, table, gate, sms);
}

void multiply_fp4_pair(const Queue& queue, const Problem& piece) {
  DenseItems items = dense_items(piece);
  // The maps begin at the piece's own first rows.
  for (Scaling& scaling : items.record.scalings) scaling.first_row = 0;
  launch_fp4(queue, piece, items, blocks_for(queue, items));
}

void multiply_fp4_pair(const Queue& queue, const GroupedProblem& problem, const GroupTable& table, int sms) {
  const Problem& whole = problem.whole;
  launch_fp4(queue, keeps_sides(whole, problem.grouping) ? whole : whole.transposed(), table, sms);
}

}  // namespace plumb::detail
