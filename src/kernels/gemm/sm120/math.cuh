// A warp's part of the SM120 kernel's main loop. A step of K is four quarters, each one MMA deep.
#pragma once

#include "kernels/gemm/sm120/inputs.hpp"
#include "kernels/gemm/sm120/scaled_mma.cuh"
#include "kernels/gemm/stage_reader.cuh"
#include "plumb/tile/ring.cuh"
#include "plumb/tile/shared_struct.cuh"

namespace plumb::detail::sm120 {

/// The four warps of a warpgroup share a tile.
template <KernelRow Row>
struct WarpTile {
  static constexpr KernelRow kRow = Row;
  static constexpr int kAcross = Row.tile_n > 64 && !kDecodes<Row> ? 2 : 1;
  static constexpr int kRows = Row.tile_m * kAcross / 4;
  static constexpr int kCols = Row.tile_n / kAcross;
  static constexpr int kBands = kRows / 16;
  static constexpr int kAtoms = kCols / 8;
  static_assert(kRows % 32 == 0 && kCols % 32 == 0, "scales are found by runs of 32 rows");
  using Sums = float[kBands][kAtoms][4];

  PLUMB_DEVICE static int first_row() { return static_cast<int>(threadIdx.x / 32 % 4 / kAcross * kRows); }
  PLUMB_DEVICE static int first_col() { return static_cast<int>(threadIdx.x / 32 % kAcross * kCols); }
};

/// Whether an operand's lines may run across K. Only 16-bit ones can be transposed as they are read, a strip at a time.
/// A group's rows start anywhere, which TMA cannot do within a line.
template <KernelRow Row, Side Operand>
inline constexpr bool kMayCrossK =
    Row.loop == Loop::sm120 && (Operand == Side::a || (Row.runs == kDense && Row.tile_n % Strip::kCols == 0));

template <KernelRow Row>
struct Stages {
  using A = OperandTile<Element<Row>, Row.tile_m, kStepBytesOfA<Row>>;
  using B = OperandTile<Element<Row>, Row.tile_n>;
  static constexpr bool kHasScalesOfB = Row.block_scaled(), kHasScalesOfA = kHasScalesOfB || kDecodes<Row>;
  using Scales = TiledScales[kHasScalesOfA ? 2 * Row.stages : 1];

  SharedMember<A[Row.stages]> a;
  SharedMember<B[Row.stages]> b;
  SharedMember<Scales> scales;  ///< Stage s keeps A's at 2 * s, and B's after them.
};

// ---- The instructions. Each takes kScales scales for a row.

template <int Block>
struct Fp4Mma {
  static constexpr int kScales = kMmaK / Block;
  PLUMB_DEVICE static void add(auto&... operands) { scaled_mma<Block>(operands...); }
};

template <ptx::MmaInput A, ptx::MmaInput B>
struct Mxfp8Mma {
  static constexpr int kScales = 1;
  PLUMB_DEVICE static void add(auto&... operands) { mxfp8_mma<A, B>(operands...); }
};

template <ptx::MmaInput A, ptx::MmaInput B>
struct Fp8Mma {
  static constexpr int kScales = 0;
  PLUMB_DEVICE static void add(auto& sums, auto& a, auto& b, auto&... /*scales*/) {
    ptx::fastest_mma_fp8<A, B>(sums, a, b);
  }
};

template <ptx::MmaInput Type>
struct HalfMma {
  static constexpr int kScales = 0;
  PLUMB_DEVICE static void add(auto& sums, auto& a, auto& b, auto&... /*scales*/) { ptx::mma<Type>(sums, a, b); }
};

/// Finds a lane's scales in a stage. Both layouts give a row 16 bytes within its run of 32 rows. Where one has the next
/// word of the row, the other has the next run.
class ScaleReader {
 public:
  ScaleReader() = default;

  /// The tile starts at row `origin` of the operand, and the warp at its row `first`.
  PLUMB_DEVICE ScaleReader(bool tiled, int origin, int first, int lane_row)
      : run_words_(tiled ? 1 : 128),
        next_word_(tiled ? 128 : 1),
        own_word_(ptx::opaque(((tiled ? origin & 127 : 0) + first) / 32 * run_words_ + 4 * lane_row)) {}

  template <int Scales>
  [[nodiscard]] PLUMB_DEVICE std::uint32_t read(TiledScales stage, int row, int step, int quarter) const {
    const int word = own_word_ + scale_word(Scales, step, quarter) * next_word_ + row / 32 * run_words_ + row % 32 * 4;
    const auto byte = word * Constant<4>{} + quarter % (4 / Scales) * Constant<Scales>{};
    return load<Scales>(stage.data().as<std::uint8_t>() + byte).word(0);
  }

 private:
  int run_words_ = 0, next_word_ = 0, own_word_ = 0;
};

template <KernelRow Row, class Mma, Major MajorA = Major::k, Major MajorB = Major::k>
class WarpLoop {
  using Tile = WarpTile<Row>;
  using T = Element<Row>;
  static constexpr int kBands = Tile::kBands, kAtoms = Tile::kAtoms;

 public:
  PLUMB_DEVICE WarpLoop(Stages<Row> stages, ScaleReader scales_a, ScaleReader scales_b)
      : stages_(stages),
        scales_a_(scales_a),
        scales_b_(scales_b),
        lane_a_(lane_byte<T>(Side::a, MajorA, true, Tile::first_row())),
        lane_b_(lane_byte<T>(Side::b, MajorB, true, Tile::first_col())) {}

  /// Reads run one quarter ahead of the MMAs, across stages too, which hides their latency and frees a stage early.
  PLUMB_DEVICE void multiply(typename Tile::Sums& sums, int step, int steps, Ring<Row.stages>& ring) {
    int stage = ring.wait();
    scales_ = read_scales({stage, step, 0});
#pragma unroll
    for (int band = 0; band < kBands; ++band) a_[band] = reader_of_a(stage).block(band, 0);
#pragma unroll
    for (int pair = 0; pair < kAtoms / 2; ++pair) b_[pair] = reader_of_b(stage).block(pair, 0);
#pragma unroll 1
    for (const int end = step + steps;;) {
      add_and_read<true>(sums, {stage, step, 1});
      add_and_read<true>(sums, {stage, step, 2});
      add_and_read<true>(sums, {stage, step, 3});
      ring.release(stage);
      if (++step == end) break;
      stage = ring.wait();
      add_and_read<true>(sums, {stage, step, 0});
    }
    add_and_read<false>(sums, {});
  }

 private:
  struct Quarter {
    int stage, step, index;
  };
  struct Scales {
    std::uint32_t a[kBands], b[kAtoms];
  };

  /// There are no registers for two quarters' codes, so each is replaced right after its last use.
  template <bool Reads>
  PLUMB_DEVICE void add_and_read(typename Tile::Sums& sums, Quarter next) {
    if constexpr (Mma::kScales == 4) move_signs_to_codes();
    const Scales scales = scales_;
    if constexpr (Reads) scales_ = read_scales(next);
    const auto reader_a = reader_of_a(next.stage);
    const auto reader_b = reader_of_b(next.stage);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
#pragma unroll
      for (int atom = 0; atom < kAtoms; ++atom) {
        const std::uint32_t column[] = {b_[atom / 2].words[atom % 2 * 2], b_[atom / 2].words[atom % 2 * 2 + 1]};
        Mma::add(sums[band][atom], a_[band].words, column, scales.a[band], scales.b[atom]);
        if (Reads && band == kBands - 1 && atom % 2 == 1) b_[atom / 2] = reader_b.block(atom / 2, next.index);
      }
      if constexpr (Reads) a_[band] = reader_a.block(band, next.index);
    }
  }

  [[nodiscard]] PLUMB_DEVICE auto reader_of_a(int stage) const {
    return StageReader<T, Side::a, MajorA>(stages_.a[stage].data(), lane_a_);
  }
  [[nodiscard]] PLUMB_DEVICE auto reader_of_b(int stage) const {
    return StageReader<T, Side::b, MajorB>(stages_.b[stage].data(), lane_b_);
  }

  [[nodiscard]] PLUMB_DEVICE Scales read_scales([[maybe_unused]] Quarter at) const {
    Scales scales{};
    if constexpr (Mma::kScales > 0) {
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        scales.a[band] = scales_a_.read<Mma::kScales>(stages_.scales[2 * at.stage], 16 * band, at.step, at.index);
#pragma unroll
      for (int atom = 0; atom < kAtoms; ++atom)
        scales.b[atom] = scales_b_.read<Mma::kScales>(stages_.scales[2 * at.stage + 1], 8 * atom, at.step, at.index);
    }
    return scales;
  }

  /// The instruction's E4M3 has no sign, so a negative scale of NVFP4, which is rare, passes its own to its codes.
  PLUMB_DEVICE void move_signs_to_codes() {
    // Range loops would put the scales in local memory.
    constexpr std::uint32_t kSigns = 0x80808080;
    std::uint32_t all = 0;
#pragma unroll
    for (int i = 0; i < kBands; ++i) all |= scales_.a[i];  // NOLINT(modernize-loop-convert)
#pragma unroll
    for (int i = 0; i < kAtoms; ++i) all |= scales_.b[i];  // NOLINT(modernize-loop-convert)
    if (!__any_sync(~0U, (all & kSigns) != 0)) return;

    const int lane = ptx::opaque(ptx::lane_index());
    const auto signs = [](std::uint32_t scales, Run run) {
      return (__shfl_sync(~0U, scales, scale_lane(run.row)) >> (run.k / 16 * 8 + 7) & 1) * 0x88888888;
    };
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
#pragma unroll
      for (int word = 0; word < 4; ++word) a_[band].words[word] ^= signs(scales_.a[band], run_of_a(lane, word));
      scales_.a[band] &= ~kSigns;
    }
#pragma unroll
    for (int atom = 0; atom < kAtoms; ++atom) {
#pragma unroll
      for (int word = 0; word < 2; ++word)
        b_[atom / 2].words[atom % 2 * 2 + word] ^= signs(scales_.b[atom], run_of_b(lane, word));
      scales_.b[atom] &= ~kSigns;
    }
  }

  Stages<Row> stages_;
  ScaleReader scales_a_, scales_b_;
  unsigned lane_a_, lane_b_;
  Fragment<T, kChunk<T>> a_[kBands], b_[kAtoms / 2];
  Scales scales_;
};

}  // namespace plumb::detail::sm120
