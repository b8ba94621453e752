// A warp's slice of one tile of 16-bit weights by one band.
#pragma once

#include "kernels/gemm/stream/activations.cuh"
#include "plumb/ptx/mma.cuh"

namespace plumb::detail::stream {

struct NoScales {
  PLUMB_DEVICE NoScales(const Params& /*params*/, const GridToken& /*waited*/, Seat /*seat*/) {}

  PLUMB_DEVICE static void prefetch_row(const Params& /*params*/, int /*row*/, int /*k*/) {}
  PLUMB_DEVICE static void aim(int /*group*/, int /*row*/, int /*first_k*/) {}
  PLUMB_DEVICE static void copy(SlotPtr /*slot*/) {}
  PLUMB_DEVICE static void advance() {}
};

class HalfMath : public Activations<8> {
 public:
  using ScaleLoader = NoScales;
  static constexpr Format kSlotFormat = Format::none;

  PLUMB_DEVICE static void prepare(const Params& /*params*/, SlotPtr /*slot*/) {}
  PLUMB_DEVICE static void arrange(const Arrival& /*arrival*/) {}

  /// As in Fp4Math.
  template <class Body>
  PLUMB_DEVICE void with_form(const Params& params, const GridToken& waited, Seat /*seat*/, bool wide,
                              Body body) const {
    const bool bf16 = params.operands.open(waited).type == DType::bf16;
    with_halves(wide, [&]<int Halves>() PLUMB_INLINE_LAMBDA {
      body.template operator()<Halves>([&](SlotPtr slot, float (&sums)[2][4]) PLUMB_INLINE_LAMBDA {
        bf16 ? multiply<ptx::MmaInput::bf16, Halves>(slot, sums) : multiply<ptx::MmaInput::f16, Halves>(slot, sums);
      });
    });
  }

 private:
  template <ptx::MmaInput Input, int Halves>
  PLUMB_DEVICE void multiply(SlotPtr slot, float (&sums)[2][4]) const {
#pragma unroll
    for (int run = 0; run < kWords; ++run) {
      const WeightChunks weights = read_chunks<kSlotFormat>(slot, run);
#pragma unroll
      for (int i = 0; i < 2 * Halves; ++i) {
        const std::uint32_t* x = &runs_[i / 2][run].words[i % 2 * 2];
        ptx::mma<Input>(sums[i / 2], weights.fragments[i % 2], {x[0], x[1]});
      }
    }
  }
};

}  // namespace plumb::detail::stream
