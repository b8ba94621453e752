// FP4 weights as 16-bit values, for a product with many rows. steps/decode_fp4.hpp describes the step.
#include "kernels/gemm/fp4_decode.cuh"
#include "kernels/gemm/sm90/decode_fp4.hpp"
#include "plumb/gemm/finish.cuh"
#include "plumb/tile/pdl.cuh"

namespace plumb::detail {
namespace {

using Operands = DecodeFp4::Operands;
constexpr int kRows = DecodeFp4::kRows;

struct Item {
  int row, chunk, block;

  PLUMB_DEVICE Item(const DecodeFp4::Shape& shape, int index) {
    const Division place = shape.chunks.divide(index);
    row = kRows * place.quotient;
    chunk = place.remainder;
    block = chunk >> (shape.format == Format::nvfp4 ? 1 : 2);
  }
};

template <DType Type, Format Scales>
PLUMB_DEVICE Fragment<Half, 8> decode(std::uint32_t codes, std::uint32_t scale_byte) {
  using Decoder = Fp4Decoder<Type, Scales>;
  const std::uint32_t scale = Decoder::scale_pair(scale_byte, scale_byte);
  std::uint32_t far[4];
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    far[pair] = Decoder::scaled(Decoder::tiny_far_pair(codes, pair), scale);
    if constexpr (Scales == Format::nvfp4)
      far[pair] = Decoder::multiply(far[pair], pack(Type, kNvfp4Shortfall, kNvfp4Shortfall));
  }
  return {{__byte_perm(far[0], far[1], 0x5410), __byte_perm(far[2], far[3], 0x5410),
           __byte_perm(far[0], far[1], 0x7632), __byte_perm(far[2], far[3], 0x7632)}};
}

__global__ void __launch_bounds__(DecodeFp4::kThreads, 6) decode_fp4(const __grid_constant__ DecodeFp4Params params) {
  const DecodeFp4::Shape& shape = params.shape;
  auto index = static_cast<int>(blockIdx.x * DecodeFp4::kThreads + threadIdx.x);
  Item item(shape, min(index, shape.items - 1));
  // Each of four neighbours asks for one of their rows.
  const int own_row = min(item.row + index % kRows, shape.rows - 1);
  prefetch(params.operands.early().get<&Operands::codes_at>(own_row, item.chunk));
  prefetch(params.operands.early().get<&Operands::scale_at>(own_row, item.block));
  const GridToken waited = grid_wait();
  if (params.release_early) launch_dependents();
  const Operands& operands = params.operands.open(waited);

#pragma unroll 1
  for (; index < shape.items; item = Item(shape, index += static_cast<int>(gridDim.x) * DecodeFp4::kThreads)) {
    std::uint32_t codes[kRows], scales[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = min(item.row + i, shape.rows - 1);
      codes[i] = load<4>(operands.codes_at(row, item.chunk)).word(0);
      scales[i] = load<1>(operands.scale_at(row, item.block)).word(0);
    }
    const auto write = [&]<DType Type, Format Scales>() PLUMB_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const auto to = operands.values.at(0, item.row + i, item.chunk * Constant<8>{});
        if (item.row + i < shape.rows) store(to, decode<Type, Scales>(codes[i], scales[i]));
      }
    };
    if (shape.format == Format::mxfp4) {
      write.operator()<DType::bf16, Format::mxfp4>();  // FP16 cannot hold its values.
    } else if (shape.type == DType::bf16) {
      write.operator()<DType::bf16, Format::nvfp4>();
    } else {
      write.operator()<DType::f16, Format::nvfp4>();
    }
  }
}

}  // namespace

const Entry<DecodeFp4Params> kDecodeFp4{decode_fp4, DecodeFp4::kThreads, 0, kHopper};

}  // namespace plumb::detail
