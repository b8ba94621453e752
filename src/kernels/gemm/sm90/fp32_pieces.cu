// FP32 on the BF16 tensor cores, as accurately as FFMA. A value is the exact sum of three BF16 pieces, and of the nine
// products of two values' pieces, three are too small to count. Tensor cores cut their sums towards zero, so each step
// is summed by itself, smallest products first, and then added to the accumulators with rounding.
#include "kernels/gemm/sm90/float_math.cuh"
#include "plumb/ptx/half_pair.cuh"

namespace plumb::detail {
namespace {

constexpr int kPieces = 3;

/// Values are raised by this, so that the pieces of subnormal ones, and all products that matter, are normal.
constexpr float kRaised = 0x1p24F;

/// Splits pairs of values, and notes any that is not finite, or so large that a step's sums could overflow.
class Splitter {
 public:
  /// Writes word `word` of each piece, the largest first.
  PLUMB_DEVICE void split(float low, float high, Fragment<Half, 8> (&pieces)[kPieces], int word) {
    low *= kRaised;
    high *= kRaised;
#pragma unroll
    for (auto& piece : pieces) {
      const std::uint32_t pair = piece.words[word] = ptx::pack_bf16(low, high);
      low -= __uint_as_float(pair << 16);
      high -= __uint_as_float(pair & 0xFFFF0000);
    }
    squares_ = ptx::fma_bf16x2(pieces[0].words[word], pieces[0].words[word], squares_);
  }

  [[nodiscard]] PLUMB_DEVICE bool out_of_range() const {
    constexpr std::uint32_t kLimit = (127 + 120) << 7;  // 2^120, the square of 2^36 once raised.
    return (squares_ & 0xFFFF) >= kLimit || squares_ >> 16 >= kLimit;
  }

 private:
  std::uint32_t squares_ = 0;
};

template <int Cols>
using PieceTile = SharedTile<Half, Cols, kFloatStepK>;

template <HopperConfig Config, template <class, class> class Source>
class PiecesMath : public FloatMath<float, Config, Source> {
  using Base = FloatMath<float, Config, Source>;
  using TileB = PieceTile<Config.tile_n>;

 public:
  using Base::Base;
  using typename Base::Sums;

  PLUMB_DEVICE static void begin(Sums& sums, const WorkItem& /*work*/) { sums = {}; }

  /// A step is split while the one before is multiplied. One with a value out of range is left to FFMA.
  template <class Work, class Epilogue>
  PLUMB_DEVICE void consume(Ring<Config.stages>& ring, Sums& sums, const Work& work, int step, int end,
                            Epilogue& /*epilogue*/) {
    if (!this->source_.start(work)) return;
    int stage = ring.wait();
    alternate(split(stage, work.output), [&](Pieces& a, Pieces& next) PLUMB_INLINE_LAMBDA {
      ptx::fence_proxy_async();
      const bool by_ffma = ptx::named_barrier_any(Base::kConsumerBarrier, Base::kConsumers, a.out_of_range);
      if (by_ffma) add_by_ffma(stage, sums);
      Sums own;
      start_multiplying(a, own);
      ring.release(stage);
      buffer_ ^= 1;
      if (++step < end) {
        stage = ring.wait();
        next = split(stage, work.output);
      }
      wgmma_finish(own);
      if (by_ffma) return step < end;
#pragma unroll
      for (int i = 0; i < Sums::kCount; ++i)
        sums.words[i] = __fmaf_rn(own.words[i], 1 / kRaised / kRaised, sums.words[i]);
      return step < end;
    });
  }

 private:
  /// A's, for each 16 of K. B's are in shared memory. In both, a word holds the values at k and at k + 4.
  struct Pieces {
    Fragment<Half, 8> at[kFloatStepK / 16][kPieces];
    bool out_of_range;
  };

  [[nodiscard]] PLUMB_DEVICE TileB piece_of_b(int piece) const {
    return TileB(this->spare_memory() + (buffer_ * kPieces + piece) * Constant<TileB::kElements>{});
  }

  /// What a stage holds outside the tile is stale, and must not count as out of range.
  [[nodiscard]] PLUMB_DEVICE Pieces split(int stage, const OutputTile& tile) const {
    const FloatRows<float> rows = this->read_rows(stage);
    Pieces a{.out_of_range = split_b(stage, tile.cols)};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Splitter splitter;
#pragma unroll
      for (int k = 0; k < kFloatStepK / 8; ++k)
        splitter.split(rows.at[k].words[half], rows.at[k].words[half + 2], a.at[k / 2], half + 2 * (k % 2));
      a.out_of_range |=
          splitter.out_of_range() && this->rows(this->warp()).tile_row(ptx::lane_index() / 4 + 8 * half) < tile.rows;
    }
    return a;
  }

  /// A thread takes eight values of a column at a time.
  [[nodiscard]] PLUMB_DEVICE bool split_b(int stage, int cols) const {
    constexpr int kSharers = Base::kConsumers / Config.tile_n;
    const int col = static_cast<int>(threadIdx.x % Config.tile_n);
    const int sharer = static_cast<int>(threadIdx.x / Config.tile_n);
    if (sharer >= kFloatStepK / 8 || col / 4 * 4 >= cols) return false;
    Splitter splitter;
#pragma unroll
    for (int turn = 0; turn < ceil_div(kFloatStepK / 8, kSharers); ++turn) {
      const auto k = (turn * kSharers + sharer) * Constant<8>{};
      Fragment<float, 8> values;
      if (this->b_along_k()) {
        const auto first = typename Base::template AlongK<Config.tile_n>(this->b_of(stage)).at(col, k);
        values.set_run(0, load<4>(first));
        values.set_run(1, load<4>(first ^ Constant<4>{}));
      } else {
        values = this->template read_column<8>(stage, col, k);
      }
      Fragment<Half, 8> pieces[kPieces];
#pragma unroll
      for (int i = 0; i < 4; ++i) splitter.split(values.words[i], values.words[i + 4], pieces, i);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) store(piece_of_b(piece).at(col, k), pieces[piece]);
    }
    return splitter.out_of_range();
  }

  PLUMB_DEVICE void start_multiplying(Pieces& a, Sums& own) const {
    constexpr int kPairs[][2] = {{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}};
#pragma unroll
    for (int i = 0; i < 8 * kPieces; ++i) ptx::pin(a.at[i / 4 % 2][i / 8].words[i % 4]);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      const auto b = describe<Major::k>(piece_of_b(kPairs[i / 2][1]), Constant<0>{}, i % 2);
      wgmma<DType::bf16>(own, a.at[i % 2][kPairs[i / 2][0]], b, i > 0);
    }
    wgmma_commit();
  }

  PLUMB_DEVICE void add_by_ffma(int stage, Sums& sums) const {
    const int lane = ptx::opaque(ptx::lane_index());  // Or its addresses take registers all along.
    const auto value = [](Ptr<float, Space::shared, 1024> tile, bool along_k, int row, int k) {
      return load(along_k ? typename Base::template AlongK<128>(tile).at(row, k)
                          : typename Base::template AcrossK<128>(tile).at(k, row));
    };
#pragma unroll 1
    for (int k = 0; k < kFloatStepK; ++k) {
      const float x[] = {value(this->a_of(stage), this->a_along_k(), this->rows(this->warp()).first + lane / 4, k),
                         value(this->a_of(stage), this->a_along_k(), this->rows(this->warp()).first + lane / 4 + 8, k)};
#pragma unroll
      for (int i = 0; i < Sums::kCount / 2; ++i) {
        const float y = value(this->b_of(stage), this->b_along_k(), i / 2 * 8 + lane % 4 * 2 + i % 2, k);
        float* column = &sums.words[i / 2 * 4 + i % 2];
        column[0] = __fmaf_rn(x[0], y, column[0]);
        column[2] = __fmaf_rn(x[1], y, column[2]);
      }
    }
    ptx::fence_proxy_async();
  }

  int buffer_ = 0;  ///< Which of two sets of B's pieces was written last.
};

struct PiecesKernels {
  template <KernelRow Row>
  static Compiled<GemmParams<Row>> compile() {
    constexpr HopperConfig kConfig{.tile_m = Row.tile_m,
                                   .tile_n = Row.tile_n,
                                   .stages = Row.stages,
                                   .scratch_bytes = Row.scratch_bytes(),
                                   .accumulators = 2,
                                   .spare_bytes = 2 * kPieces * PieceTile<Row.tile_n>::kBytes};
    return compile_float_kernel<Row, PiecesMath, kConfig>();
  }
};

}  // namespace

template <>
const AnyEntry& entry_in<Unit::fp32_pieces>(int kernel) {
  return compile_rows<Unit::fp32_pieces, PiecesKernels>(kernel);
}

}  // namespace plumb::detail
