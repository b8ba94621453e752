// Runs one call on the GPU and on the CPU back end, on copies of the same memory.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "cpu/elements.hpp"
#include "gemm/gpu.hpp"
#include "gemm/quantized.hpp"
#include "plumb/moe.h"
#include "selftest/selftest.hpp"

namespace plumb::cli {
namespace {

/// Slots of one size, one for each argument, and then a workspace.
class Memory {
 public:
  static constexpr std::size_t kSlotBytes = 1 << 20, kSlots = 12, kWorkspaceBytes = 8 << 20;

  static plumb_matrix in_slot(std::byte* base, int slot, plumb_matrix matrix) {
    if (matrix.dtype != PLUMB_NO_DTYPE) matrix.data = base + slot * kSlotBytes;
    return matrix;
  }
  static std::byte* workspace(std::byte* base) { return base + kSlots * kSlotBytes; }

  [[nodiscard]] std::uintptr_t address(int slot) {
    return reinterpret_cast<std::uintptr_t>(&bytes_[slot * kSlotBytes]);
  }
  [[nodiscard]] float bf16(int slot, std::size_t index) {
    return detail::cpu::load(DType::bf16, address(slot) + 2 * index);
  }

  /// With a `block`, each run of so many values is divided by its own power of two, up to 8.
  void randomise(int slot, float largest, std::size_t block = 0) {
    std::mt19937 random(slot);
    std::uniform_real_distribution<float> uniform(-largest, largest);
    int exponent = 0;
    for (std::size_t index = 0; index < kSlotBytes / 2; ++index) {
      if (block != 0 && index % block == 0) exponent = -static_cast<int>(random() % 4);
      detail::cpu::store(DType::bf16, address(slot) + 2 * index, std::ldexp(uniform(random), exponent));
    }
  }

  void run(int device, const std::function<void(std::byte*, int)>& call) {
    if (device == PLUMB_HOST) return call(bytes_.data(), device);
    run_on_copy(device, bytes_, [&](std::byte* copy) { call(copy, device); });
  }

  [[nodiscard]] bool same_bytes(Memory& other, int slot) const {
    return std::memcmp(&bytes_[slot * kSlotBytes], &other.bytes_[slot * kSlotBytes], kSlotBytes) == 0;
  }

  /// Whether each BF16 value is within `share` of the largest from its counterpart.
  bool is_near(int slot, Memory& other, int other_slot, std::size_t count, float share) {
    float largest = 0;
    for (std::size_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(other.bf16(other_slot, i)));
    for (std::size_t i = 0; i < count; ++i) {
      if (!(std::abs(bf16(slot, i) - other.bf16(other_slot, i)) < share * largest)) return false;
    }
    return true;
  }

 private:
  std::vector<std::byte> bytes_ = std::vector<std::byte>(kSlots * kSlotBytes + kWorkspaceBytes);
};

MatrixRef bf16_matrices(std::int64_t batch, std::int64_t rows, std::int64_t cols) {
  return MatrixRef::row_major(nullptr, PLUMB_BF16, rows, cols).batched(batch, rows * cols);
}

Finding check_conversion(plumb_format format, bool transposing, int device) {
  enum Slot { values, codes, scales, global, restored };
  constexpr int kRows = 264, kDepth = 416;
  // Of the largest value. MXFP8's scales are powers of two, so that one need not become the largest code.
  const double rounding = detail::kFormats[format].bits == 4 ? 0.21 : (format == PLUMB_MXFP8 ? 0.0625 : 0.04);
  const auto round_trip = [&](std::byte* base, int on_device) {
    const MatrixRef plain =
        transposing ? bf16_matrices(1, kDepth, kRows).transposed() : bf16_matrices(1, kRows, kDepth);
    const MatrixRef coded = MatrixRef::strided(nullptr, element_type(kind_of(format)), kRows, kDepth, kDepth, 1);
    Quantization call(Memory::in_slot(base, values, plain), Memory::in_slot(base, codes, coded),
                      describe_scales(format, coded), on_device);
    call.scaling.scales = Memory::in_slot(base, scales, call.scaling.scales);
    call.scaling.global_scale = Memory::in_slot(base, global, call.scaling.global_scale);
    call.quantize(Memory::workspace(base), Memory::kWorkspaceBytes);
    call.values = Memory::in_slot(base, restored, plain);
    call.dequantize();
  };
  Memory expected;
  expected.randomise(values, 5);
  Memory got = expected;
  expected.run(PLUMB_HOST, round_trip);
  got.run(device, round_trip);
  const std::string kernel = "quantise + dequantise";
  if (!got.is_near(restored, got, values, kRows * kDepth, rounding)) return {kernel, "the values did not come back"};
  const bool same = std::ranges::all_of(std::array{codes, scales, global, restored},
                                        [&](Slot slot) { return got.same_bytes(expected, slot); });
  return {kernel, same ? "" : "the bits differ from the CPU back end's"};
}

/// Blackwell's kernels read such scales where they lie.
Finding check_tiled_product(plumb_format format, int rows, int device) {
  enum Slot { values_a, codes_a, scales_a, values_b, codes_b, scales_b, d };
  constexpr int kCols = 264, kDepth = 640;
  std::string kernel;
  const auto multiply = [&](std::byte* base, int on_device) {
    const auto quantized = [&](int count, Slot values, Slot codes, Slot scales) {
      const MatrixRef coded = MatrixRef::strided(nullptr, element_type(kind_of(format)), count, kDepth, kDepth, 1);
      const plumb_matrix blocks = Memory::in_slot(base, scales, describe_scales(format, coded).scales);
      const Quantization call(Memory::in_slot(base, values, bf16_matrices(1, count, kDepth)),
                              Memory::in_slot(base, codes, coded), Scales::of(format, blocks, PLUMB_SCALES_128X4),
                              on_device);
      call.quantize(Memory::workspace(base), Memory::kWorkspaceBytes);
      return call;
    };
    const Quantization a = quantized(rows, values_a, codes_a, scales_a);
    const Quantization b = quantized(kCols, values_b, codes_b, scales_b);
    Matmul product(a.codes, MatrixRef{b.codes}.transposed(), Memory::in_slot(base, d, bf16_matrices(1, rows, kCols)),
                   on_device);
    product.a_scaling = a.scaling;
    product.b_scaling = b.scaling;
    kernel = product.explain(Memory::kWorkspaceBytes).kernel;
    product.run(Memory::workspace(base), Memory::kWorkspaceBytes);
  };
  Memory expected;
  for (const Slot slot : {values_a, values_b}) expected.randomise(slot, 5, 32);
  Memory got = expected;
  expected.run(PLUMB_HOST, multiply);
  got.run(device, multiply);
  const bool near = got.is_near(d, expected, d, static_cast<std::size_t>(rows) * kCols, 0.01);
  return {kernel, near ? "" : "the result differs from the CPU back end's"};
}

Finding check_moe(int tokens, int device) {
  enum Slot { x, ids, weights, gate_up, down, d_y, pre_activation, y, d_x, d_weights, d_gate_up, d_down };
  constexpr int kTop = 2, kExperts = 4, kHidden = 128, kInner = 64;
  const auto both_passes = [&](std::byte* base, int on_device) {
    plumb_moe_args args = plumb_moe_defaults();
    args.device = on_device;
    args.x = Memory::in_slot(base, x, bf16_matrices(1, tokens, kHidden));
    args.topk_weights = Memory::in_slot(base, weights, bf16_matrices(1, tokens, kTop));
    args.topk_ids = Memory::in_slot(base, ids, args.topk_weights).data;
    args.id_row_stride = kTop;
    args.id_col_stride = 1;
    args.gate_up = Memory::in_slot(base, gate_up, bf16_matrices(kExperts, 2 * kInner, kHidden));
    args.down = Memory::in_slot(base, down, bf16_matrices(kExperts, kHidden, kInner));
    args.y = Memory::in_slot(base, y, args.x);
    args.pre_activation = Memory::in_slot(base, pre_activation, bf16_matrices(1, tokens * kTop, 2 * kInner));
    const plumb_moe_gradients gradients{sizeof gradients,
                                        Memory::in_slot(base, d_y, args.y),
                                        Memory::in_slot(base, d_x, args.x),
                                        Memory::in_slot(base, d_weights, args.topk_weights),
                                        Memory::in_slot(base, d_gate_up, args.gate_up),
                                        Memory::in_slot(base, d_down, args.down)};
    detail::throw_if_failed(plumb_moe(&args, Memory::workspace(base), Memory::kWorkspaceBytes, nullptr));
    detail::throw_if_failed(
        plumb_moe_backward(&args, &gradients, Memory::workspace(base), Memory::kWorkspaceBytes, nullptr));
  };
  Memory expected;
  for (const Slot slot : {x, weights, gate_up, down, d_y}) expected.randomise(slot, 0.5);
  for (int i = 0; i < tokens * kTop; ++i)
    detail::cpu::write<std::int32_t>(expected.address(ids) + 4 * i, (i + i / 7) % kExperts);
  Memory got = expected;
  expected.run(PLUMB_HOST, both_passes);
  got.run(device, both_passes);
  const bool near = std::ranges::all_of(std::array{y, d_x, d_weights, d_gate_up, d_down}, [&](Slot slot) {
    return got.is_near(slot, expected, slot, Memory::kSlotBytes / 2, 0.02);
  });
  return {"routing + grouped products + gate", near ? "" : "the output or a gradient differs from the CPU back end's"};
}

}  // namespace

std::vector<Check> checks_against_cpu() {
  std::vector<Check> checks;
  for (int index = 1; index < std::ssize(detail::kFormats); ++index) {
    const auto format = static_cast<plumb_format>(index);
    for (const bool transposing : {false, true}) {
      checks.push_back(
          {fmt::format("{}, there and back{}", kKindNames[kind_of(format)], transposing ? ", transposing" : ""),
           [=](int device) { return check_conversion(format, transposing, device); }});
    }
  }
  for (const plumb_format format : {PLUMB_NVFP4, PLUMB_MXFP4, PLUMB_MXFP8}) {
    for (const int rows : {7, 300}) {
      checks.push_back({fmt::format("{}, scales in 128x4 tiles, {} rows", kKindNames[kind_of(format)], rows),
                        [=](int device) { return check_tiled_product(format, rows, device); }, true});
    }
  }
  // Other kernels sort more than 1024 slots.
  for (const int tokens : {200, 600}) {
    checks.push_back({fmt::format("mixture of experts, both passes, {} tokens", tokens),
                      [=](int device) { return check_moe(tokens, device); }, true});
  }
  return checks;
}

}  // namespace plumb::cli
