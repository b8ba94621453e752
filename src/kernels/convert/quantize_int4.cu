// Quantises weights to INT4, at any strides. A warp measures a group, and then reads it again to encode it.
#include "kernels/step.cuh"
#include "plumb/gemm/finish.cuh"

namespace plumb::detail::convert {
namespace {

constexpr int kThreads = 32 * QuantizeInt4::kWarps;

PLUMB_DEVICE float value_of_scale(DType type, std::uint32_t bits) {
  return type == DType::f16 ? ptx::unpack_f16(bits) : ptx::unpack_bf16(bits);
}

PLUMB_DEVICE std::uint32_t scale_bits(DType type, float largest) {
  const float ideal = isfinite(largest) ? fminf(largest / kLargestInt4, largest_int4_scale(type)) : NAN;
  const std::uint32_t bits = type == DType::f16 ? ptx::pack_f16(ideal, 0) : ptx::pack_bf16(ideal, 0);
  // A subnormal scale may have been rounded so far down that values would clip.
  return bits + (ideal < 1 && (kLargestInt4 + 0.5F) * value_of_scale(type, bits) < largest ? 1 : 0);
}

PLUMB_DEVICE void quantize_group(const QuantizeInt4& step, std::int64_t matrix, std::int64_t row, int group) {
  const int lane = ptx::lane_index();
  const int first = group * step.group_size + 2 * lane;
  const int end = (group + 1) * step.group_size;
  const auto value = [&](int k) { return load_float(element_of(step.values, matrix, row, k)); };
  float largest = 0;
#pragma unroll 1
  for (int k = first; k < end; k += 64)
    largest = ptx::max_nan(largest, ptx::max_nan(fabsf(value(k)), fabsf(value(k + 1))));
  // The bits of magnitudes are ordered as the magnitudes are, and NaN's come last.
  largest = __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(largest)));

  const DType type = step.scaling.scales.type;
  const std::uint32_t bits = scale_bits(type, largest);
  if (lane == 0) store(unsafe_assume<Half, Space::global>(step.scaling.scales.address_of(matrix, row, group)), bits);
  const float scale = value_of_scale(type, bits);
  const auto code = [&](int k) {
    const float steps = scale > 0 ? fmaxf(fminf(value(k) / scale, kLargestInt4), -kLargestInt4) : 0;
    return kDefaultZeroPoint + __float2int_rn(steps);
  };
#pragma unroll 1
  for (int k = first; k < end; k += 64)
    store(unsafe_assume<Byte, Space::global>(step.codes.address_of(matrix, row, k / 2)), code(k) | code(k + 1) << 4);
}

__global__ void __launch_bounds__(kThreads) quantize_int4(const __grid_constant__ StepParams<QuantizeInt4> params) {
  const QuantizeInt4& step = await_step(params);
#pragma unroll 1
  for (std::int64_t index = std::int64_t{blockIdx.x} * QuantizeInt4::kWarps + ptx::warp_index();
       index < step.batch * step.rows * step.groups; index += std::int64_t{gridDim.x} * QuantizeInt4::kWarps) {
    const std::int64_t line = index / step.groups;
    quantize_group(step, line / step.rows, line % step.rows, static_cast<int>(index % step.groups));
  }
}

}  // namespace

const StepEntry<QuantizeInt4> kQuantizeInt4{quantize_int4, kThreads};

}  // namespace plumb::detail::convert
