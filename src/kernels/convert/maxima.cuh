// Finds the largest magnitudes that decide a tile's scales, where one line does not hold them.
#pragma once

#include <cuda/atomic>

#include "kernels/convert/run.cuh"
#include "kernels/step.cuh"

namespace plumb::detail::convert {

/// One for each row of the tile, or only the first.
using TileMaxima = Ptr<std::uint32_t, Space::shared, 16>;

PLUMB_DEVICE int slot_shift(const QuantizeJob& job) {
  return job.scaling.format == Format::fp8_row ? job.plan.grid.fold : kTileShift;
}

template <DType Type>
PLUMB_DEVICE typename StagedValues<Type>::Round first_round(const QuantizeJob& job) {
  return {job.plan.grid, job.plan.source.crosswise()};
}

PLUMB_DEVICE std::int64_t row_index(const QuantizeJob& job, const Region& tile) {
  return tile.batch * job.plan.grid.rows + tile.row + thread_index();
}

PLUMB_DEVICE Ptr<std::uint32_t, Space::global> row_maximum(const QuantizeJob& job, const Region& tile) {
  return job.maxima + row_index(job, tile);
}

PLUMB_DEVICE Ptr<std::uint32_t, Space::global> matrix_maxima(const QuantizeJob& job, const Region& tile) {
  return job.maxima + (job.plan.whole_batch ? 0 : tile.batch * job.plan.parts);
}

/// Sets the tile's maxima to what the launch before has found, or to zero.
PLUMB_DEVICE void start_maxima(const QuantizeJob& job, const Region& tile, TileMaxima maxima) {
  const int thread = thread_index();
  if (job.plan.largest == Largest::in_line || thread >= kTileLines) return;
  std::uint32_t largest = 0;
  if (job.pass == Pass::write && job.plan.largest == Largest::by_row && thread < tile.rows)
    largest = load(row_maximum(job, tile));
  if (job.pass == Pass::write && job.plan.largest == Largest::by_matrix && thread < 32) {
#pragma unroll 1
    for (int first = thread; first < job.plan.parts; first += 4 * 32) {
      std::uint32_t parts[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) parts[i] = load(matrix_maxima(job, tile) + min(first + 32 * i, job.plan.parts - 1));
#pragma unroll
      for (const std::uint32_t part : parts) largest = max(largest, part);
    }
    largest = __reduce_max_sync(~0U, largest);
  }
  store(maxima + thread, largest);
}

/// If rows are contiguous, whole chunks of them are compared at once, as integers. One more in the exponent carries
/// infinity and NaN into the sign, so that they lose.
template <DType Type>
PLUMB_DEVICE void measure_crosswise_rows(const Grid& grid, const StagedValues<Type>& staged, TileMaxima maxima) {
  constexpr bool kPairs = Type != DType::f32;
  constexpr std::uint32_t kMagnitude = kPairs ? 0x7FFF'7FFF : 0x7FFF'FFFF;
  constexpr std::uint32_t kCarry = Type == DType::bf16 ? 0x0080'0080 : (kPairs ? 0x0400'0400 : 0x0080'0000);
  std::uint32_t words[4] = {kCarry, kCarry, kCarry, kCarry};
  staged.for_own_chunks(grid, [&](const auto& chunk) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t sizes = chunk.word(i) & kMagnitude;
      words[i] = kPairs ? __viaddmax_s16x2(sizes, kCarry, words[i])
                        : max(static_cast<int>(sizes + kCarry), static_cast<int>(words[i]));
    }
  });
#pragma unroll
  for (int i = 0; i < StagedValues<Type>::kElements; ++i) {
    const std::uint32_t bits = kPairs ? (words[i / 2] - kCarry) >> i % 2 * 16 & 0xFFFF : words[i] - kCarry;
    atomicMax(&object_at(maxima + (staged.first_row_of_chunks() + i)), to_bits(widen_bits<Type>(bits)));
  }
}

template <DType Type>
PLUMB_DEVICE void measure(const QuantizeJob& job, const StagedValues<Type>& staged, TileMaxima maxima) {
  if (job.plan.source.crosswise() && job.scaling.format == Format::fp8_row) {
    measure_crosswise_rows<Type>(job.plan.grid, staged, maxima);
  } else {
#pragma unroll 1
    for (auto round = first_round<Type>(job); round.line < job.plan.grid.lines; round.advance(job.plan.grid)) {
      const float largest = largest_in_line(read_run<Type>(staged, round));
      if (run_start() == 0) atomicMax(&object_at(maxima + (round.line >> slot_shift(job))), to_bits(largest));
    }
  }
  __syncthreads();
}

PLUMB_DEVICE void publish_maxima(const QuantizeJob& job, const Region& tile, int index, TileMaxima maxima) {
  const bool by_row = job.plan.largest == Largest::by_row;
  if (thread_index() >= (by_row ? tile.rows : 1)) return;
  const std::uint32_t largest = load(maxima + thread_index());
  if (!job.plan.clears) return store(job.maxima + index, largest);
  atomicMax(&object_at(by_row ? row_maximum(job, tile) : matrix_maxima(job, tile)), largest);
}

/// A row's largest magnitude so far, above the number of tiles that have had their say. All of it is in one word, since
/// the fences between two would take longer than the rest of the tile.
using Tally = unsigned long long;

PLUMB_DEVICE Tally& row_tally(const QuantizeJob& job, const Region& tile) {
  return object_at(job.maxima.as<Tally>() + row_index(job, tile));
}

/// A thread adds its row's maximum to the tally, and waits a while for the other tiles. Whether they came.
PLUMB_DEVICE bool tally_row(const QuantizeJob& job, const Region& tile, TileMaxima maxima) {
  constexpr int kPolls = 256;  // Trips to L2: about as long as measuring the band would take.
  Tally& tally = row_tally(job, tile);
  const Tally mine = Tally{load(maxima + thread_index())} << 32;
  const Tally before = atomicMax(&tally, mine);
  const std::uint32_t wiped_count = before < mine ? static_cast<std::uint32_t>(before) : 0;
  atomicAdd(&tally, wiped_count + 1);
  Tally seen = 0;
  const auto complete = [&] { return static_cast<int>(seen) >= job.plan.grid.across.value(); };
#pragma unroll 1
  for (int poll = 0; poll < kPolls && !complete(); ++poll)
    seen = cuda::atomic_ref<Tally, cuda::thread_scope_device>(tally).load(cuda::memory_order_relaxed);
  store(maxima + thread_index(), static_cast<std::uint32_t>(seen >> 32));
  return complete();
}

/// Widens the maxima of tile `index` to its whole rows. The blocks of a band are expected to run together, but nothing
/// relies on it: one that is left waiting measures the band by itself, its own tile last, and completes the tallies for
/// those to come.
template <DType Type>
PLUMB_DEVICE void meet_band(const QuantizeJob& job, const Region& tile, int index, const StagedValues<Type>& staged,
                            TileMaxima maxima) {
  const Grid& grid = job.plan.grid;
  if (__syncthreads_and(thread_index() >= tile.rows || tally_row(job, tile, maxima)) != 0) return;
#pragma unroll 1
  for (int other = 1; other <= grid.across.value(); ++other) {
    staged.fill(job.plan.source, grid,
                find_tile(grid, index - tile.column + grid.across.divide(tile.column + other).remainder));
    staged.wait();
    measure<Type>(job, staged, maxima);
  }
  if (thread_index() < tile.rows)
    atomicMax(&row_tally(job, tile), Tally{load(maxima + thread_index())} << 32 | grid.across.value());
}

}  // namespace plumb::detail::convert
