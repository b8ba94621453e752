// Cuts the groups into bands of rows. Every block does so for itself, which is quicker than a set-up launch.
#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/moe/sorting.cuh"
#include "kernels/offsets.cuh"
#include "plumb/gemm/finish.cuh"
#include "plumb/ptx/thread.cuh"

namespace plumb::detail::stream {

class Band {
 public:
  PLUMB_DEVICE Band(int group, int first_row, int rows) : bits_(first_row << 16 | group << 5 | rows) {}
  [[nodiscard]] PLUMB_DEVICE int group() const { return bits_ >> 5 & 0x7FF; }
  [[nodiscard]] PLUMB_DEVICE int first_row() const { return bits_ >> 16; }
  [[nodiscard]] PLUMB_DEVICE int rows() const { return bits_ & 31; }
  [[nodiscard]] PLUMB_DEVICE bool wide() const { return rows() > 8; }

 private:
  static_assert(kMostGroups <= 0x800 && kMostGroups * kMostMeanRows < 0x8000);
  int bits_;
};

/// Of the block's band, in a dense product.
PLUMB_DEVICE int first_dense_row() { return static_cast<int>(blockIdx.y) * kBandRows; }

struct BandTable {
  alignas(16) int keys[kMostSlots];  ///< This and the next are for a kernel that routes.
  std::uint8_t tokens[kMostSlots];
  int warp_ends[kWarps], warp_bands[kWarps];
  Band bands[kMostBands];
};
static_assert(sizeof(BandTable) <= SharedPlan::kTableBytes);

struct BandCount {
  int bands, tail_row;
  bool refused = false;  ///< The offsets are bad, and there is no status word to say so. All rows are then the tail.
};

/// Sorts a layer's slots, notes each row's token, and returns where this thread's group ends. Block 0 also leaves
/// the result to the layer's later steps.
PLUMB_DEVICE int sort_slots(const moe::Routing& routing, BandTable& table) {
  const auto group = static_cast<int>(threadIdx.x);
  const int slot = kThreads - 1 - group;  // These threads seldom have a group too.
  const bool has_slot = slot < routing.slots();
  const int expert = has_slot ? moe::expert_of(routing, slot) : routing.experts;
  if (slot < kMostSlots) table.keys[slot] = moe::sort_key(expert, slot);
  __syncthreads();
  const auto keys_below = [&](int key) {
    int count = 0;
#pragma unroll 1
    for (int first = 0; 8 * first < routing.slots(); ++first) {
#pragma unroll
      for (int i = 0; i < 8; ++i) count += moe::precedes(table.keys[8 * first + i], key);
    }
    return count;
  };
  if (has_slot) {
    const int row = keys_below(moe::sort_key(expert, slot));
    table.tokens[row] = routing.slots_per_token.divide(slot).quotient;
    if (blockIdx.x == 0) store(routing.rows + slot, expert < routing.experts ? row : moe::kNoRow);
  }
  if (group >= routing.experts) return 0;
  const int end = keys_below(moe::sort_key(group + 1, 0));
  if (blockIdx.x == 0) store(routing.offsets + group, end);
  return end;
}

/// A thread for each group. Offsets are clamped as Problem::clamp() says.
template <int Rows>
PLUMB_DEVICE BandCount list_bands(const Params& params, const GridToken& waited, BandTable& table) {
  const Operands& operands = params.operands.open(waited);
  const Shape& shape = params.shape;
  const auto group = static_cast<int>(threadIdx.x);
  const int lane = ptx::lane_index();
  const int warp = group / 32;
  if (shape.groups == 0) {
    if (group == 0) table.bands[0] = {0, first_dense_row(), shape.rows_from(first_dense_row())};
    __syncthreads();
    return {1, shape.rows};
  }
  // With object_at() for global memory, nvcc 13.0 never finishes optimising this kernel.
  std::int64_t given = 0;
  if (shape.routes) {
    given = sort_slots(params.routing.open(waited), table);
  } else if (group < shape.groups) {
    given = given_offset({operands.offsets, shape.groups, shape.index_bytes}, group);
  }
  int end = given < 0 ? 0 : static_cast<int>(given < shape.rows ? given : shape.rows);
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) end = max(end, __shfl_up_sync(~0U, end, distance));
  if (lane == 31) table.warp_ends[warp] = end;
  __syncthreads();
  const int warp_end = table.warp_ends[lane % kWarps];
  const int floor = __reduce_max_sync(~0U, lane < warp ? warp_end : 0);
  end = max(end, floor);
  const int end_before = __shfl_up_sync(~0U, end, 1);
  const int begin = lane == 0 ? floor : end_before;

  const int mine = ceil_div(end - begin, Rows);
  int through = mine;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int before = __shfl_up_sync(~0U, through, distance);
    through += lane >= distance ? before : 0;
  }
  if (lane == 31) table.warp_bands[warp] = through;
  const bool clamped = __syncthreads_or(group < shape.groups && given != end ? 1 : 0) != 0;
  const bool refused = clamped && operands.status == 0;  // An early return would cost the uniform registers.
  const int warp_bands = lane < kWarps ? table.warp_bands[lane] : 0;
  int index = __reduce_add_sync(~0U, lane < warp ? warp_bands : 0) + through - mine;
#pragma unroll 1
  for (int row = begin; row < end; row += Rows) table.bands[index++] = {group, row, min(Rows, end - row)};
  if (blockIdx.x == 0 && group == 0 && operands.status != 0)
    store(unsafe_assume<int, Space::global>(operands.status), clamped ? PLUMB_SIZES_CLAMPED : 0);
  __syncthreads();
  const int bands = __reduce_add_sync(~0U, refused ? 0 : warp_bands);
  const int tail_row = __reduce_max_sync(~0U, refused ? 0 : warp_end);
  return {bands, tail_row, refused};
}

/// Writes the rows past the last group unless `gated`, and tells the kernel that adds splits which group each row is
/// in.
PLUMB_DEVICE void settle_rows(const Operands& operands, const Shape& shape, bool gated, const BandTable& table,
                              BandCount count) {
  const auto thread = static_cast<int>(threadIdx.x);
  const auto block = static_cast<int>(blockIdx.x);
  const bool split = shape.splits.value() > 1;
  const Operand& d = operands.output.d;
#pragma unroll 1
  for (int row = count.tail_row + block; row < shape.rows; row += shape.blocks()) {
    if (split && thread == 0) store(operands.row_groups + row, -1);
#pragma unroll 1
    for (int col = thread; !gated && col < shape.tiles * kTileRows; col += kThreads) {
      const Operand& c = operands.output.c;
      const float beta = c.present() ? read_scalar(operands.output.beta) : 0;
      const float addend = beta != 0 ? load_float(element_of(c, 0, col, row)) : 0;
      store_float(element_of(d, 0, col, row), count.refused ? NAN : __fmaf_rn(beta, addend, 0));
    }
  }
#pragma unroll 1
  for (int index = block; split && index < count.bands; index += shape.blocks()) {
    const Band band = table.bands[index];
    if (thread < band.rows()) store(operands.row_groups + (band.first_row() + thread), band.group());
  }
}

}  // namespace plumb::detail::stream
