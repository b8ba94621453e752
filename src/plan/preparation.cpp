// Adds the steps of a Route. Each takes its room from the workspace, and points the operand to it.
#include <algorithm>
#include <array>
#include <utility>

#include "plan/conversions.hpp"
#include "plan/routes.hpp"
#include "problem/refuse.hpp"

namespace plumb::detail {
namespace {

using convert::Piece;
using convert::Side;

class Preparer {
 public:
  Preparer(Planner& planner, Prepared& prepared) : planner_(planner), prepared_(prepared), problem_(prepared.problem) {}

  void add(Route route) {
    const bool splits = route.a == Preparation::split || route.b == Preparation::split;
    const auto for_each = [&](Preparation wanted, const auto& step) {
      if (route.a == wanted) step(Side::a);
      if (route.b == wanted) step(Side::b);
    };
    const auto quantize_for_other = [&](Side side) { quantize(side, row_of(format(other(side))).partner); };
    const auto decodes = [](Preparation x) { return x == Preparation::dequantize || x == Preparation::repeat; };
    if ((decodes(route.a) || !is_fp4(format(Side::a))) && (decodes(route.b) || !is_fp4(format(Side::b))))
      move_global_scales_to_alpha();
    for_each(Preparation::align, [&](Side side) { align(side, route); });
    for_each(Preparation::split, [&](Side side) { split(side); });
    if (copies_.count > 0) add_relayout(planner_, copies_);
    for_each(Preparation::round_trip, quantize_for_other);
    const bool pair = problem_.a_scaling.present() && problem_.b_scaling.present();
    for (const Preparation decoding : {Preparation::dequantize, Preparation::round_trip})
      for_each(decoding, [&](Side side) { dequantize(side, pair ? DType::bf16 : operand(other(side)).type, 1); });
    for_each(Preparation::repeat, [&](Side side) { dequantize(side, DType::bf16, 2); });
    for_each(Preparation::quantize, quantize_for_other);
    problem_.groups.spread_k = offsets_.count != kUnsplit;
    const std::int64_t k = problem_.k;
    if (splits) problem_.k += second_piece();
    if (problem_.groups.present() && problem_.k > kGroupLimit)
      refuse<PLUMB_UNSUPPORTED>("K is ", k, "; on this GPU, groups of 4-bit weights beside FP16 may have at most 2^29");
  }

 private:
  static Side other(Side side) { return side == Side::a ? Side::b : Side::a; }
  [[nodiscard]] Scaling& scaling(Side side) const { return side == Side::a ? problem_.a_scaling : problem_.b_scaling; }
  [[nodiscard]] Format format(Side side) const { return scaling(side).format; }
  [[nodiscard]] std::int64_t rows(Side side) const { return side == Side::a ? problem_.m : problem_.n; }
  [[nodiscard]] std::int64_t batch_of(const Operand& x) const { return x.batch_stride == 0 ? 1 : problem_.batch; }

  /// As [batch, rows, K].
  [[nodiscard]] Operand operand(Side side) const { return side == Side::a ? problem_.a : problem_.b.transposed(); }
  void redirect(Side side, const Operand& to) {
    (side == Side::a ? problem_.a : problem_.b) = side == Side::a ? to : to.transposed();
  }

  /// How long a row of a copy is.
  [[nodiscard]] std::int64_t spread(std::int64_t length) const {
    return offsets_.count == kUnsplit ? length : first_block(offsets_.count, length) * kFp8Block;
  }

  /// Where along K the second BF16 piece starts, on a 16-byte boundary. Zeros lie between the pieces.
  [[nodiscard]] std::int64_t second_piece() const { return round_up<8>(problem_.k).value(); }

  Operand allocate(DType type, std::int64_t batch, std::int64_t count, std::int64_t length) {
    const std::int64_t pitch = repacked({.count = count, .length = length, .element_bytes = size_of(type)}).pitch;
    return {planner_.memory.take<std::byte>(batch * count * pitch * size_of(type)).address(),
            batch == 1 ? 0 : count * pitch, count == 1 ? 0 : pitch, length == 1 ? 0 : 1, type};
  }

  convert::RelayoutJob& copy(Side side, Operand from, std::int64_t length, Operand to, bool tiled = false) {
    if (is_4_bit(from.type)) from.type = DType::u8;  // Its elements are the bytes.
    to.col_stride = 1;
    const convert::Source source = convert::source_of(from, batch_of(from), rows(side), length);
    const convert::Grid grid =
        convert::grid_of(batch_of(from), rows(side), length, offsets_, tiled || !source.crosswise());
    return copies_.jobs[copies_.count++] = {
               grid, source, {.scales = from, .tiled = tiled}, aligned_rows<std::byte>(to).value(), Piece::all,
               side, false};
  }

  /// Whether scales in the 128x4 layout have no padding along K, which may be NaN, and TMA can read them.
  [[nodiscard]] bool has_whole_tiles(Side side, std::int64_t cols) const {
    return cols % 4 == 0 && is_aligned_along_k(lines_of_tiles(scaling(side), problem_.batch, rows(side), cols));
  }

  void align(Side side, Route route) {
    const Operand from = operand(side);
    if (offsets_.count != kUnsplit || !is_aligned_along_k(lines_of(from, problem_.batch, rows(side), problem_.k))) {
      const std::int64_t length = is_4_bit(from.type) ? problem_.k / 2 : problem_.k;
      redirect(side, allocate(from.type, batch_of(from), rows(side), spread(length)));
      copy(side, from, length, operand(side));
    }
    if (format(side) == Format::int4) return make_groups_contiguous(side);
    if (!is_block_scaled(format(side))) return;
    Scaling& own = scaling(side);
    const std::int64_t cols = scale_cols(own.format, problem_.k);
    if (!own.tiled && is_aligned_along_k(lines_of(own.scales, problem_.batch, rows(side), cols))) return;
    if (!own.tiled && route.reads_words && has_contiguous_rows(own.scales, cols)) return;
    const bool reads_tiles = side == Side::a ? route.reads_tiles_of_a : route.reads_tiles_of_b;
    if (own.tiled && reads_tiles && has_whole_tiles(side, cols)) return;
    const Operand to = allocate(own.scales.type, batch_of(own.scales), rows(side), cols);
    copy(side, own.scales, cols, to, own.tiled).scales = true;
    own.scales = to;
    own.tiled = false;
  }

  void make_groups_contiguous(Side side) {
    Scaling& own = scaling(side);
    const std::int64_t cols = own.columns(problem_.k);
    for (Operand* part : {&own.scales, &own.zero_points}) {
      if (has_contiguous_rows(*part, cols)) continue;
      const Operand to = allocate(part->type, batch_of(*part), rows(side), cols);
      copy(side, *part, cols, to).scales = true;
      *part = to;
    }
  }

  void split(Side side) {
    const Operand from = operand(side);
    Operand to = allocate(DType::bf16, batch_of(from), rows(side), 2 * second_piece());
    redirect(side, to);
    copy(side, from, problem_.k, to).piece = Piece::high;
    to.address = to.address_of(0, 0, second_piece());
    copy(side, from, problem_.k, to).piece = Piece::low;
  }

  [[nodiscard]] Conversion conversion(std::int64_t batch, Side side, const Operand& values,
                                      const Operand& codes) const {
    return {.batch = batch,
            .rows = rows(side),
            .k = problem_.k,
            .values = values,
            .codes = codes,
            .scaling = scaling(side),
            .offsets = offsets_};
  }

  /// `copy` comes from allocate().
  void clear(const Operand& copy, std::int64_t batch, std::int64_t count, std::int64_t length) {
    const std::uintptr_t end = copy.address_of(batch - 1, count - 1, length);
    const auto words = static_cast<std::int64_t>(end - copy.address) / 4;
    planner_.add(convert::Clear{aligned_rows<std::uint32_t>(copy).value().first, words,
                                planner_.blocks_for(ceil_div(words, convert::kMostThreads))});
  }

  void decode_by_pairs(Side side, const Operand& codes) {
    const Scaling& own = scaling(side);
    const auto count = static_cast<int>(rows(side)), chunks = static_cast<int>(problem_.k / 8);
    const int items = ceil_div(count, DecodeFp4::kRows) * chunks;
    planner_.add(DecodeFp4{{aligned_rows<Byte, 4>(codes).value(), own.at<Byte>(0, 0, 0), own.scales.row_stride,
                            aligned_rows<Half>(operand(side)).value()},
                           {Divisor(chunks), count, items, operand(side).type, own.format},
                           planner_.blocks_for(ceil_div(items, DecodeFp4::kThreads), 1 << 16),
                           side});
  }

  /// The operand keeps its global scale.
  void dequantize(Side side, DType type, int times) {
    const Operand codes = operand(side);
    Scaling& own = scaling(side);
    const Operand global = in_alpha_[side == Side::a ? 0 : 1];
    const std::int64_t batch =
        std::max({batch_of(codes), batch_of(own.scales), batch_of(own.zero_points), batch_of(global)});
    const std::int64_t length = problem_.k + (times - 1) * second_piece();
    redirect(side, allocate(type, batch, rows(side), length));
    if (length != times * problem_.k) clear(operand(side), batch, rows(side), length);
    if (times == 1 && batch == 1 && !global.present() &&
        decodes_by_pairs(codes, own, type, rows(side) * problem_.k, planner_.target)) {
      decode_by_pairs(side, codes);
      own = {.global = own.global};
      return;
    }
    Conversion step = conversion(batch, side, operand(side), codes);
    step.scaling.global = global;
    step.coarse_global = true;
    step.to_values = true;
    for (int time = 0; time < times; ++time, step.values.address = step.values.address_of(0, 0, second_piece()))
      add_conversion(planner_, step, side);
    own = {.global = own.global};
  }

  void quantize(Side side, Format to) {
    const Operand values = operand(side);
    const std::int64_t batch = batch_of(values);
    redirect(side, allocate(DType::e4m3, batch, rows(side), spread(problem_.k)));
    const std::int64_t cols = scale_cols(to, spread(problem_.k));
    scaling(side) = {.scales = is_fp8(to) ? allocate(DType::f32, batch, cols, rows(side)).transposed()
                                          : allocate(DType::e8m0, batch, rows(side), cols),
                     .format = to};
    add_conversion(planner_, conversion(batch, side, values, operand(side)), side);
  }

  /// For a kernel that knows no scales.
  void move_global_scales_to_alpha() {
    const Operand a = std::exchange(problem_.a_scaling.global, {});
    const Operand b = std::exchange(problem_.b_scaling.global, {});
    if (!a.present() && !b.present()) return;
    const bool both = a.present() && b.present();
    if (both) in_alpha_ = {a, b};
    const std::int64_t count = std::max(batch_of(a), batch_of(b));
    if (const Scalar alpha = problem_.output.alpha;
        !both && count == 1 && alpha.type == DType::none && alpha.value == 1) {
      problem_.output.alpha = {.address = (a.present() ? a : b).address, .type = DType::f32};
      return;
    }
    const auto to = planner_.memory.take<float>(count);
    planner_.add(convert::ScaleAlphas{
        problem_.output.alpha, {a, b}, to, count, planner_.blocks_for(ceil_div(count, convert::kMostThreads)), both});
    problem_.output.alpha = {.address = to.address(), .type = DType::f32};
    if (count > 1 && problem_.groups.present()) problem_.groups.alphas = to.address();
    prepared_.alpha_for_each_matrix = count > 1 && !problem_.groups.present();
  }

  Planner& planner_;
  Prepared& prepared_;
  Problem& problem_;
  Offsets offsets_ = problem_.k_offsets();
  convert::Relayout copies_;
  std::array<Operand, 2> in_alpha_{};  ///< Two global scales that alpha has, but for their coarse parts.
};

}  // namespace

bool decodes_by_pairs(const Operand& codes, const Scaling& scaling, DType type, std::int64_t values,
                      const Target& target) {
  const bool exact = type == DType::bf16 || (type == DType::f16 && scaling.format == Format::nvfp4);
  return target.has_wgmma() && is_fp4(scaling.format) && exact && !scaling.tiled && scaling.scales.col_stride == 1 &&
         aligned_rows<Byte, 4>(codes) && values <= std::int64_t{1} << 32;
}

Prepared add_preparation(Planner& planner, const Problem& problem, Route route) {
  Prepared prepared{problem};
  Preparer(planner, prepared).add(route);
  return prepared;
}

}  // namespace plumb::detail
