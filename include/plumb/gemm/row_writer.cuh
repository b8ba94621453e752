// Writes a warp's 16 rows of 16-bit results in the background, a little during each of the next tile's first steps,
// so the tensor cores never wait for memory. Eight rows wait in registers, unless scratch holds all. Rows may start
// anywhere: each is shifted to its phase and written in whole 16-byte chunks, with single elements at its ends.
#pragma once

#include <cstdint>

#include "plumb/gemm/hopper_config.hpp"
#include "plumb/gemm/realign.cuh"
#include "plumb/gemm/work.hpp"
#include "plumb/ptx/thread.cuh"
#include "plumb/tile/access.cuh"
#include "plumb/tile/tma.cuh"

namespace plumb::detail {

/// How a warp's rows lie in its scratch.
template <int Cols>
struct StagedRows {
  using Element = std::uint16_t;
  static constexpr int kPitch = Cols + 8;  // The extra chunk spreads the rows over the banks.
  static constexpr int kLanesPerRow = Cols > 128 ? 32 : (Cols > 64 ? 16 : (Cols > 32 ? 8 : 4));  // Each has a chunk.

  static constexpr int rows_within(int bytes) { return 16 * kPitch * int{sizeof(Element)} <= bytes ? 16 : 8; }

  /// Word j holds columns 8 * j + 2 * (lane % 4) and the next, of row lane / 4.
  using EightRows = Fragment<Element, Cols / 4>;

  template <int FirstRow>
  PLUMB_DEVICE static void stage(Ptr<Element, Space::shared, 16> scratch, const EightRows& rows) {
    const int lane = ptx::lane_index();
    const auto mine = scratch + ((FirstRow + lane % 8) * Constant<kPitch>{} + lane / 8 * Constant<8>{});
    __syncwarp();
#pragma unroll
    for (int j = 0; j + 4 <= rows.kWords; j += 4) {
      store_matrices(mine + j * Constant<8>{},
                     Fragment<Element, 8>{{rows.words[j], rows.words[j + 1], rows.words[j + 2], rows.words[j + 3]}});
    }
    if constexpr (constexpr int kLast = EightRows::kWords - 2; EightRows::kWords % 4 != 0) {
      store_matrices(mine + Constant<8 * kLast>{}, Fragment<Element, 4>{{rows.words[kLast], rows.words[kLast + 1]}});
    }
    __syncwarp();
  }
};

template <int Cols, int ScratchBytes>
class RowWriter {
  using Staged = StagedRows<Cols>;
  using Element = typename Staged::Element;
  static constexpr int kPitch = Staged::kPitch;
  static constexpr int kLanesPerRow = Staged::kLanesPerRow;
  static constexpr int kRowsPerPass = 32 / kLanesPerRow;
  static constexpr int kRowsPerTurn = kRowsPerPass == 8 ? 8 : 2 * kRowsPerPass;
  static constexpr int kStagedRows = Staged::rows_within(ScratchBytes);
  static_assert(Cols % 16 == 0 && kStagedRows * kPitch * sizeof(Element) <= ScratchBytes);

 public:
  using EightRows = typename Staged::EightRows;
  static constexpr bool kInBulk = kStagedRows == 16 && Cols > 128;

  PLUMB_DEVICE RowWriter(WarpRows rows, Scratch scratch) : rows_(rows), scratch_(scratch.as<Element>()) {}

  [[nodiscard]] PLUMB_DEVICE bool busy() const { return next_row_ < 16; }

  /// Not while busy. `corner` is the tile's first element.
  PLUMB_DEVICE void start(const EightRows& upper, const EightRows& lower, Ptr<Element, Space::global> corner,
                          std::int64_t pitch, const OutputTile& tile) {
    Staged::template stage<0>(scratch_, upper);
    if constexpr (kStagedRows == 16) Staged::template stage<8>(scratch_, lower);
    lower_ = lower;
    corner_ = corner;
    tile_rows_ = tile.rows;
    tile_cols_ = tile.cols;
    // Even a warp without rows takes its turns, since busy() must be the same across a warpgroup.
    next_row_ = tile.rows > 0 && tile.cols > 0 ? 0 : 16;
    const auto in_whole_chunks = [&] {
      return ((corner.template phase<16>() | static_cast<int>(pitch) | tile.cols) & 7) == 0;
    };
    if (kInBulk && tile.cols > 0 && in_whole_chunks()) {
      ptx::fence_proxy_async();
      __syncwarp();
      bulk_rows_ = min(16, tile.rows - rows_.first);
      corner_ = corner + rows_.first * pitch;
      bulk_from_ = scratch_;
      next_row_ = 16;
    }
  }

  /// Rows of whole chunks that all wait in scratch do not make the writer busy: this hands up to `count` of them to the
  /// copy engine. More at a time would hold up the loads.
  PLUMB_DEVICE void trickle(std::int64_t pitch, int count) {
    if (bulk_rows_ <= 0) return;
#pragma unroll
    for (int i = 0; i < count; ++i, corner_ = corner_ + pitch, bulk_from_ = bulk_from_ + Constant<kPitch>{}) {
      if (i < bulk_rows_ && ptx::elect_one())
        bulk_store(corner_.template align_down<16>(), bulk_from_, (tile_cols_ >> 3) * Constant<8>{});
    }
    bulk_rows_ -= count;
  }

  /// Afterwards the scratch is free.
  PLUMB_DEVICE void finish(std::int64_t pitch) {
#pragma unroll 1
    while (busy() || (kInBulk && bulk_rows_ > 0)) busy() ? advance(pitch) : trickle(pitch, 2);
    if constexpr (kInBulk) {
      ptx::bulk_commit();
      ptx::bulk_wait_read<0>();
    }
  }

  /// Frees the registers of an idle writer for other work.
  PLUMB_DEVICE void forget() { lower_ = {}; }

  /// Only while busy.
  PLUMB_DEVICE void advance(std::int64_t pitch) {
    if (kStagedRows == 8 && next_row_ == 8) Staged::template stage<0>(scratch_, lower_);
    if (((corner_.template phase<16>() | static_cast<int>(pitch)) & 7) == 0) {
      write_chunks<false>(pitch);
      if (next_row_ % 8 == 0 && tile_cols_ % 8 != 0) write_ends(pitch);
    } else {
      write_chunks<true>(pitch);
      if (next_row_ % 8 == 0) write_ends(pitch);
    }
    next_row_ += kRowsPerTurn;
  }

 private:
  /// The elements of a row before its first 16-byte boundary.
  PLUMB_DEVICE static int head_of(Ptr<Element, Space::global> row) { return -row.template phase<16>() & 7; }

  template <bool Shifted>
  PLUMB_DEVICE void write_chunks(std::int64_t pitch) const {
    const int lane = ptx::lane_index();
    const auto col = lane % kLanesPerRow * Constant<8>{};
    constexpr int kPasses = kRowsPerTurn / kRowsPerPass;
    Fragment<Element, 8> chunks[kPasses][2];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int staged_row = next_row_ % kStagedRows + pass * kRowsPerPass + lane / kLanesPerRow;
      const auto from = scratch_ + (staged_row * Constant<kPitch>{} + col);
      chunks[pass][0] = load<8>(from);
      if (Shifted) chunks[pass][1] = load<8>(from + Constant<8>{});
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = rows_.tile_row(next_row_) + (pass * kRowsPerPass + lane / kLanesPerRow) * rows_.step;
      const auto to = corner_ + (row * pitch + col.value());
      const int head = Shifted ? head_of(to) : 0;
      const auto chunk = Shifted ? realign(chunks[pass][0], chunks[pass][1], 2 * head) : chunks[pass][0];
      if (row < tile_rows_ && head + col.value() + 8 <= tile_cols_) store(to.template align_up<16>(), chunk);
    }
  }

  /// Four lanes write what the chunks leave of each staged row: at most 7 elements at either end.
  PLUMB_DEVICE void write_ends(std::int64_t pitch) const {
    const int lane = ptx::lane_index();
    const int row = rows_.tile_row(next_row_) + lane / 4 * rows_.step;
    const auto to = corner_ + row * pitch;
    const auto from = scratch_ + (next_row_ % kStagedRows + lane / 4) * kPitch;
    const int head = min(head_of(to), tile_cols_);
    const int tail = tile_cols_ - (tile_cols_ - head) % 8;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int col = (i < 2 ? 0 : tail) + i % 2 * 4 + lane % 4;
      if (row < tile_rows_ && col < (i < 2 ? head : tile_cols_)) store(to + col, load<1>(from + col));
    }
  }

  WarpRows rows_;
  Ptr<Element, Space::shared, 16> scratch_;
  EightRows lower_ = {};
  Ptr<Element, Space::global> corner_;
  int tile_rows_ = 0, tile_cols_ = 0;
  Ptr<Element, Space::shared, 16> bulk_from_;
  int next_row_ = 16;
  int bulk_rows_ = 0;  ///< Left to trickle. They are consecutive wherever all 16 are staged.
};

}  // namespace plumb::detail
