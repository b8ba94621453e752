// The dense kernel's copies. Its warps all work out their addresses at once, while memory stands idle, so those are
// few.
#pragma once

#include "kernels/gemm/stream/loader.cuh"

namespace plumb::detail::stream {

/// Two lanes copy a row's scales or zero points. Those past K become zeros.
class WordCursor {
 public:
  /// A byte stands for 2^`shift` of K.
  PLUMB_DEVICE WordCursor(Early<const WholeWords&> rows, int first_row, int first_k, int k, int shift) {
    const int lane = ptx::lane_index();
    const int word = (first_k >> (shift + 2)) + lane % 2;
    from_ = rows.get<&WholeWords::at>(first_row + lane / 2, word);
    left_ = min(((first_k + kSliceK - 1) >> (shift + 2)) + 1, k >> (shift + 2)) - word;
  }

  PLUMB_DEVICE void prefetch_row() const {
    if (left_ > 0) prefetch(from_);
  }

  template <int Word>
  PLUMB_DEVICE void copy(const GridToken& waited, Ptr<Byte, Space::shared, 4> to) const {
    load_async<4>(to + Constant<4 * Word>{}, from_.open(waited) + Constant<4 * Word>{}, left_ > Word ? 4 : 0);
  }

  PLUMB_DEVICE void advance(const WholeWords& rows) { from_ = from_ + rows.per_round; }

 private:
  Early<Ptr<Byte, Space::global, 4>> from_;
  int left_;
};

template <Format Weights>
class DenseLoader {
  static constexpr int kShiftOfTwoWords = 5;
  static_assert(kSliceK >> kShiftOfTwoWords == 8);

 public:
  PLUMB_DEVICE DenseLoader(const Params& params, int first_row, Multiple<kSliceK> first_k)
      : params_(params),
        scales_(params.operands.early().get<&Operands::scale_words>(), first_row, first_k.value(), params.shape.k,
                params.shape.scale_shift),
        zero_points_(params.operands.early().get<&Operands::zero_words>(), first_row, first_k.value(), params.shape.k,
                     params.shape.group_shift) {
    const int lane = ptx::lane_index();
    const int chunk = static_cast<int>(unsigned(first_k.value()) / 32) + lane % 8;
    codes_ = params.operands.early().get<&Operands::codes>().at(0, first_row + lane / 8, chunk * Constant<16>{});
    inside_ = 32 * chunk < params.shape.k;
  }

  PLUMB_DEVICE void prefetch_round() const {
    if (inside_) prefetch(codes_ + ptx::lane_index() % 4 * params_.shape.four_rows);
    scales_.prefetch_row();
  }

  /// The next round's slice.
  PLUMB_DEVICE void copy(const GridToken& waited, SlotPtr slot) {
    const Operands& operands = params_.operands.open(waited);
    const int lane = ptx::lane_index();
    const auto to = slot + code_offset(lane / 8, lane % 8 * Constant<16>{});
    auto from = codes_.open(waited);
#pragma unroll
    for (int row = 0; row < kTileRows; row += 4, from = from + params_.shape.four_rows)
      load_async_if(inside_, rows_below(to, row), from);  // Past K the codes do not matter.
    codes_ = codes_ + operands.codes_per_round;

    const auto scales = slot + scale_offset(lane / 2, lane % 2 * Constant<4>{});
    scales_.copy<0>(waited, scales);
    if (params_.shape.scale_shift < kShiftOfTwoWords) scales_.copy<2>(waited, scales);
    scales_.advance(operands.scale_words);
    if (Weights != Format::int4 || !params_.shape.has_zero_points) return;
    zero_points_.copy<0>(waited, slot + zero_point_offset(lane / 2 % 8, (lane / 16 * 2 + lane % 2) * Constant<4>{}));
    zero_points_.advance(operands.zero_words);
  }

 private:
  const Params& params_;
  Early<Ptr<Byte, Space::global, 16>> codes_;
  WordCursor scales_, zero_points_;
  bool inside_;
};

}  // namespace plumb::detail::stream
