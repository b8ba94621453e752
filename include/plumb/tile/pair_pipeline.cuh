// The three roles of a Blackwell kernel, and all that lies between them. In each block of a pair one thread loads a
// ring of stages by TMA. One thread of the even block multiplies them, into two sets of sums in turn. While it fills
// one, eight warps of each block read the other.
#pragma once

#include <bit>
#include <cstdint>

#include "plumb/tile/shared_struct.cuh"
#include "plumb/tile/tcgen05.cuh"
#include "plumb/tile/tma.cuh"

namespace plumb {

namespace detail {

template <class...>
inline constexpr bool kNever = false;

}  // namespace detail

/// What both blocks' loads of a stage complete on. It lies in the even block.
struct PairBarrier {
  std::uint32_t address;
};

/// One thread starts the load of one box of its own block's stage.
template <class Tile, int Rank, int AlignBits, class... Index>
PLUMB_DEVICE void tma_load_box(BitPtr<typename Tile::Element, Space::shared, AlignBits> to,
                               const TensorMap<Tile, Rank, MapUse::load>& map, const Tuple<Index...>& origin,
                               PairBarrier barrier, std::uint64_t l2_policy = ptx::l2_default_policy()) {
  static_assert(Rank <= 3, "plumb: a pair loads through maps of 2 or 3 dimensions");
  const auto at = detail::tma_coordinates<Tile, Rank, AlignBits>(origin);
  ptx::tma_load_for_pair(to.address(), &map, at.innermost_first, barrier.address, l2_policy);
}

/// The same for a whole tile.
template <class Tile, class Map, class... Index>
PLUMB_DEVICE void tma_load(const Tile& to, const Map& map, const Tuple<Index...>& origin, PairBarrier barrier) {
  if constexpr (detail::require_map<Map, Tile, MapUse::load>()) {
    detail::for_each_box(to, origin, [&](auto box, auto at) { tma_load_box(box, map, at, barrier); });
  }
}

/// Owns the tensor memory, the barriers and their phases; the stages' storage is the caller's.
///
/// For block-scaled products each stage has `ScaleCols` columns of tensor memory too, and a warp of each block must
/// arrange() it before it is multiplied. Those columns may leave room for only one set of sums.
template <int Stages, int Cols, int ScaleCols>
class PairPipeline {
  static_assert(Stages >= 1 && Stages <= 32, "plumb: a ring has 1 to 32 stages");
  static_assert(Cols >= 16 && Cols <= 256 && Cols % 16 == 0,
                "plumb: a pair's sums have a multiple of 16 columns, up to 256");
  static constexpr bool kArranges = ScaleCols > 0;
  static constexpr int kSets = 2 * Cols + Stages * ScaleCols <= 512 ? 2 : 1;
  static constexpr int kColumns = static_cast<int>(std::bit_ceil<unsigned>(kSets * Cols + Stages * ScaleCols));
  static_assert(kColumns <= 512, "plumb: tensor memory has 512 columns; use fewer stages");

 public:
  /// The last one's place takes the address of the tensor memory.
  static constexpr int kBarriers = (kArranges ? 3 : 2) * Stages + 5;

  template <class... Arguments>
  PLUMB_DEVICE explicit PairPipeline(Arguments... /*arguments*/) {
    static_assert(detail::kNever<Arguments...>,
                  "plumb: a PairPipeline exists only inside PairPipeline::run(), which frees its tensor memory once "
                  "both blocks are done");
  }
  PairPipeline(const PairPipeline&) = delete;
  PairPipeline& operator=(const PairPipeline&) = delete;

  /// Calls `body(pipeline)`. Every thread of a cluster of two one-dimensional blocks must come here. Whatever a thread
  /// has written before is visible to all in `body`, and no block goes on until both have left it.
  template <class Body>
  PLUMB_DEVICE static void run(Mbarrier barriers, Body body) {
#if defined(__CUDA_ARCH__) && !(__CUDA_ARCH_FAMILY_SPECIFIC__ >= 1000 && __CUDA_ARCH_FAMILY_SPECIFIC__ < 1200)
    static_assert(sizeof(Body) == 0,
                  "plumb: tcgen05 exists on sm_100, sm_103 and sm_110 alone; compile with "
                  "-gencode=arch=compute_100f,code=sm_100f");
#endif
    if (ptx::cluster_size() != 2) __trap();
    PairPipeline pipeline(Unallocated{barriers});
    const auto slot = (barriers + Constant<kBarriers - 1>{}).template as<std::uint32_t>();
    const bool owns_memory = ptx::warp_index() == 0;
    if (threadIdx.x == 0) pipeline.init_barriers();
    sync_pair();  // Neither block may allocate before the other has started.
    if (owns_memory) ptx::tcgen05_alloc<kColumns>(slot.address());
    sync_pair();
    pipeline.memory_ = load(slot);

    body(pipeline);

    sync_pair();  // The other block's products, and its arrivals at this one's barriers, are over.
    if (owns_memory) ptx::tcgen05_dealloc<kColumns>(pipeline.memory_);
  }

  [[nodiscard]] PLUMB_DEVICE static bool is_even_block() { return ptx::cluster_rank() == 0; }

  struct Filling {
    int stage;
    std::conditional_t<kArranges, Mbarrier, PairBarrier> barrier;
  };

  /// One thread of each block: waits for the next stage to be free. Each block then loads `bytes` into its own.
  [[nodiscard]] PLUMB_DEVICE Filling acquire(int bytes) {
    wait_for_phase(emptied(loading_.next), loading_.parity ^ 1);  // The opposite parity lets the first lap pass.
    const int stage = loading_.advance();
    if constexpr (kArranges) {
      ptx::mbarrier_arrive_expect_tx(landed(stage).address(), bytes);
      return {stage, landed(stage)};
    } else {
      if (is_even_block()) ptx::mbarrier_arrive_expect_tx(filled(stage).address(), 2 * bytes);
      return {stage, {even_barriers_ + 8 * stage}};
    }
  }

  /// One whole warp of each block: once the next stage has landed, `body(stage)` may change it with ordinary stores.
  template <class Body>
  PLUMB_DEVICE void arrange(Body body)
    requires kArranges
  {
    wait_for_phase(landed(arranging_.next), arranging_.parity);
    const int stage = arranging_.advance();
    body(stage);
    ptx::fence_proxy_async();
    __syncwarp();
    if (ptx::lane_index() == 0) ptx::mbarrier_arrive_remote(filled(stage).address(), 0);
  }

  /// Each stage has its own, so no copy overwrites scales that a product still reads.
  [[nodiscard]] PLUMB_DEVICE std::uint32_t scale_columns(int stage) const
    requires kArranges
  {
    return memory_ + (kSets * Cols + stage * ScaleCols);
  }

  /// One thread of the even block: makes one tile of sums from `steps` stages, at least one. `step(sums, stage)` adds
  /// a stage's products to the OpenSums.
  template <class Step>
  PLUMB_DEVICE void multiply(int steps, Step step) {
    wait_for_phase(handed_back(summing_.next), summing_.parity ^ 1);
    const int set = summing_.advance();
    OpenSums<Cols> sums(memory_ + set * Cols);
#pragma unroll 1
    do {
      wait_for_phase(filled(multiplying_.next), multiplying_.parity);
      ptx::tcgen05_fence_after_sync();
      const int stage = multiplying_.advance();
      step(sums, stage);
      ptx::tcgen05_commit(emptied(stage).address());
    } while (--steps > 0);
    ptx::tcgen05_commit(summed(set).address());
  }

  /// Each of the first eight warps of both blocks: waits for the next tile, calls `body(sums)` with its FinishedSums,
  /// and hands them back.
  template <class Body>
  PLUMB_DEVICE void read(Body body) {
    wait_for_phase(summed(reading_.next), reading_.parity);
    __syncwarp();
    ptx::tcgen05_fence_after_sync();
    const int set = reading_.advance();
    const FinishedSums<Cols> sums(memory_ + set * Cols);
    body(sums);
    ptx::tcgen05_fence_before_sync();
    __syncwarp();
    if (ptx::lane_index() == 0) ptx::mbarrier_arrive_remote(handed_back(set).address(), 0);
  }

 private:
  struct Unallocated {
    Mbarrier barriers;
  };
  PLUMB_DEVICE explicit PairPipeline(Unallocated shared)
      : barriers_(shared.barriers), even_barriers_(ptx::in_even_block(shared.barriers.address())) {}

  PLUMB_DEVICE static void sync_pair() {
    ptx::tcgen05_fence_before_sync();
    __syncwarp();
    ptx::cluster_sync();
    ptx::tcgen05_fence_after_sync();
  }

  PLUMB_DEVICE void init_barriers() const {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      init_barrier(filled(stage), kArranges ? 2 : 1);
      init_barrier(emptied(stage), 1);
      if (kArranges) init_barrier(landed(stage), 1);
    }
#pragma unroll
    for (int set = 0; set < kSets; ++set) {
      init_barrier(summed(set), 1);
      init_barrier(handed_back(set), 2 * kPairReaderWarps);
    }
    ptx::fence_mbarrier_init();
  }

  // Of filled() and handed_back(), only the even block's are used.
  [[nodiscard]] PLUMB_DEVICE Mbarrier filled(int stage) const { return barriers_ + stage; }
  [[nodiscard]] PLUMB_DEVICE Mbarrier emptied(int stage) const { return barriers_ + (Stages + stage); }
  [[nodiscard]] PLUMB_DEVICE Mbarrier summed(int set) const { return barriers_ + (2 * Stages + set); }
  [[nodiscard]] PLUMB_DEVICE Mbarrier handed_back(int set) const { return barriers_ + (2 * Stages + 2 + set); }
  [[nodiscard]] PLUMB_DEVICE Mbarrier landed(int stage) const { return barriers_ + (2 * Stages + 4 + stage); }

  Mbarrier barriers_;
  std::uint32_t even_barriers_ = 0;
  std::uint32_t memory_ = 0;
  detail::RingCursor<Stages> loading_, arranging_, multiplying_;
  detail::RingCursor<kSets> summing_, reading_;
};

namespace detail {

template <int Stages, int Cols, int ScaleCols>
struct SharedMember<PairPipeline<Stages, Cols, ScaleCols>>
    : SharedData<std::uint64_t, PairPipeline<Stages, Cols, ScaleCols>::kBarriers> {};

}  // namespace detail
}  // namespace plumb
