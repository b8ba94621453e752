#include "host/drawn_calls.hpp"

#include <array>
#include <initializer_list>
#include <random>
#include <sstream>

namespace plumb::drawn {
namespace {

struct Quantized {
  plumb_matrix codes;
  plumb_scaling scaling;
};

plumb_matrix transposed(const plumb_matrix& x) {
  return {x.data, x.dtype, x.batch, x.cols, x.rows, x.batch_stride, x.col_stride, x.row_stride};
}

bool is_fp4(int format) { return format == PLUMB_NVFP4 || format == PLUMB_MXFP4; }

/// Each draw is a statement of its own, so that their order is the same under every compiler.
class Drawer {
 public:
  explicit Drawer(int seed) : engine_(seed), tame_(!one_in(3)) {}

  Call draw() {
    Call call;
    call.kind = pick({Kind::dense, Kind::dense, Kind::dense, Kind::dense, Kind::grouped, Kind::grouped, Kind::grouped,
                      Kind::layer, Kind::layer, Kind::layer_backward, Kind::quantize, Kind::dequantize});
    if (call.kind == Kind::dense || call.kind == Kind::grouped) product(call);
    if (call.kind == Kind::layer || call.kind == Kind::layer_backward) layer(call);
    if (call.kind == Kind::quantize || call.kind == Kind::dequantize) conversion(call);
    return call;
  }

 private:
  bool one_in(int count) { return engine_() % count == 0; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }

  /// Below 2^bits, and about as likely to have any number of digits.
  std::int64_t extent(int bits, int step) {
    const std::int64_t least = std::int64_t{1} << engine_() % bits;
    return (least + static_cast<std::int64_t>(engine_() % least) + step - 1) / step * step;
  }

  void* address(int offset = 0) { return reinterpret_cast<void*>((++buffers_ << 44) + offset); }

  plumb_matrix matrix(int type, std::int64_t batch, std::int64_t rows, std::int64_t cols, bool may_turn = true) {
    const bool turned = may_turn && one_in(tame_ ? 8 : 3);
    const std::int64_t pitch = (turned ? rows : cols) + (tame_ ? 0 : pick({0, 0, 1, 8}));
    const void* data = address(!tame_ && one_in(4) ? 4 : 0);
    return {data, type, batch, rows, cols, pitch * (turned ? cols : rows), turned ? 1 : pitch, turned ? pitch : 1};
  }

  /// [batch, rows, K]. `k_groups` is 0 unless they split K.
  Quantized operand(int format, int type, std::int64_t batch, std::int64_t rows, std::int64_t k, int k_groups = 0) {
    if (format == PLUMB_UNQUANTIZED) return {matrix(type, batch, rows, k), {}};
    const bool fp4 = is_fp4(format);
    Quantized result{matrix(fp4 ? PLUMB_E2M1 : PLUMB_E4M3, batch, rows, fp4 ? k / 2 : k, !fp4), {format}};
    result.codes.cols = k;
    const std::int64_t height = std::array{rows, 1L, 1L, 128L, 1L, 1L}[format - 1];
    const std::int64_t width = std::array{k, k, 128L, 128L, 16L, 32L}[format - 1];
    const bool restarts = k_groups > 0 && (format == PLUMB_FP8_1X128 || format == PLUMB_FP8_128X128);
    const int scale_type = fp4 ? (format == PLUMB_NVFP4 ? PLUMB_E4M3 : PLUMB_E8M0) : PLUMB_F32;
    result.scaling.scales = matrix(scale_type, batch, (rows + height - 1) / height,
                                   restarts ? k / 128 + k_groups : (k + width - 1) / width, !fp4);
    if (fp4 && one_in(6)) {
      result.scaling.layout = PLUMB_SCALES_128X4;
      result.scaling.scales.batch_stride = (rows + 127) / 128 * ((k / width + 3) / 4) * 512;
    }
    if (format == PLUMB_NVFP4) result.scaling.global_scale = {address(), PLUMB_F32, one_in(2) ? batch : 1, 1, 1, 1};
    return result;
  }

  std::array<int, 2> formats(int grouping) {
    const bool list = grouping == PLUMB_LIST || grouping == PLUMB_HOST_LIST;
    if (one_in(2) || grouping == PLUMB_HOST_LIST) return {};
    const auto fp8 = [&] { return pick<int>({PLUMB_FP8_TENSOR, PLUMB_FP8_ROW, PLUMB_FP8_1X128, PLUMB_FP8_128X128}); };
    const auto fp4 = [&] { return pick<int>({PLUMB_NVFP4, PLUMB_MXFP4}); };
    const bool four_bits = !list && grouping != PLUMB_SPLIT_K && one_in(2);
    const int weights = four_bits ? fp4() : fp8();
    const int rows = !list && !one_in(3) ? PLUMB_UNQUANTIZED : (four_bits ? fp4() : fp8());
    return one_in(6) ? std::array{weights, rows} : std::array{rows, weights};
  }

  void product(Call& call) {
    plumb_matmul_args& args = call.product;
    const int grouping = call.kind == Kind::dense ? 0 : pick({1, 1, 1, 1, 2, 3, 3, 4, 5, 6});
    const int count = grouping == 0 ? pick({1, 1, 1, 1, 1, 3, 40}) : pick({1, 4, 8, 32, 128});
    const auto [a_format, b_format] = formats(grouping);
    const bool plain = a_format == PLUMB_UNQUANTIZED && b_format == PLUMB_UNQUANTIZED;
    const int type = pick<int>({PLUMB_BF16, PLUMB_BF16, PLUMB_BF16, PLUMB_F16, plain ? PLUMB_F32 : PLUMB_BF16});
    const std::int64_t m = extent(14, 1);
    const std::int64_t n = extent(14, tame_ ? 64 : 1);
    const std::int64_t k = extent(14, tame_ ? 128 : (is_fp4(a_format) || is_fp4(b_format) ? 32 : 1));
    const int k_groups = grouping == PLUMB_SPLIT_K ? count : 0;
    const auto batch_unless = [&](int first, int second) {
      return grouping == first || grouping == second ? 1 : count;
    };
    const Quantized a = operand(a_format, type, batch_unless(PLUMB_SPLIT_M, PLUMB_SPLIT_K), m, k, k_groups);
    const Quantized b = operand(b_format, type, batch_unless(PLUMB_SPLIT_N, PLUMB_SPLIT_K), n, k, k_groups);
    args.a = a.codes, args.a_scaling = a.scaling;
    args.b = transposed(b.codes), args.b_scaling = b.scaling;
    args.d = matrix(one_in(6) ? PLUMB_F32 : type, batch_unless(PLUMB_SPLIT_M, PLUMB_SPLIT_N), m, n);
    if (one_in(4)) args.bias = {address(), type, 1, 1, n, 0, 0, 1};
    if (one_in(6)) args.c = args.d, args.beta.value = 1;
    if (one_in(6)) args.activation = pick({PLUMB_RELU, PLUMB_GELU});
    args.batch_invariant = one_in(10);
    args.sm_limit = one_in(10) ? pick({1, 7, 64}) : 0;
    args.tf32 = one_in(2);
    if (grouping == 0 && one_in(5)) call.workspace_limit = pick({0, 100'000, 10'000'000});
    if (grouping == 0) return;

    call.groups = {sizeof call.groups, grouping, 4, count, address()};
    if (grouping == PLUMB_LIST && !plain) call.groups.scales = static_cast<plumb_group_scales*>(address());
    if (grouping != PLUMB_HOST_LIST) return;
    for (int group = 0; group < count; ++group) {
      call.list.push_back({m,
                           n,
                           k,
                           args.a.data,
                           args.b.data,
                           nullptr,
                           nullptr,
                           address(),
                           args.a.row_stride,
                           args.a.col_stride,
                           args.b.row_stride,
                           args.b.col_stride,
                           0,
                           0,
                           n,
                           1,
                           0,
                           {1},
                           {}});
    }
    call.groups.data = call.list.data();
  }

  void layer(Call& call) {
    plumb_moe_args& args = call.layer;
    const bool backward = call.kind == Kind::layer_backward;
    const int format = backward ? 0 : pick({0, 0, 0, 2, 4, 5, 6});
    const int type = pick<int>({PLUMB_BF16, PLUMB_BF16, PLUMB_F16, format == 0 ? PLUMB_F32 : PLUMB_BF16});
    const std::int64_t tokens = extent(14, 1);
    const std::int64_t top_k = pick({1, 2, 8});
    const std::int64_t experts = pick({4, 32, 128});
    const std::int64_t hidden = extent(12, tame_ ? 128 : (is_fp4(format) ? 32 : 1));
    const std::int64_t inner = extent(12, tame_ ? 64 : (is_fp4(format) ? 32 : 1));
    args.x = matrix(type, 1, tokens, hidden);
    args.y = matrix(type, 1, tokens, hidden);
    args.topk_weights = matrix(PLUMB_F32, 1, tokens, top_k);
    args.topk_ids = address(), args.id_row_stride = top_k, args.id_col_stride = 1;
    const Quantized gate_up = operand(format, type, experts, 2 * inner, hidden);
    const Quantized down = operand(format, type, experts, hidden, inner);
    args.gate_up = gate_up.codes, args.gate_up_scaling = gate_up.scaling;
    args.down = down.codes, args.down_scaling = down.scaling;
    args.gate_order = pick({PLUMB_GATE_FIRST, PLUMB_GATE_FIRST, PLUMB_INTERLEAVED});
    if (one_in(4)) args.gate_up_bias = matrix(type, experts, 1, 2 * inner, false);
    if (one_in(4)) args.down_bias = matrix(type, experts, 1, hidden, false);
    if (backward || one_in(4)) args.pre_activation = matrix(type, 1, tokens * top_k, 2 * inner, false);
    if (!backward) return;

    plumb_moe_gradients& gradients = call.gradients;
    const auto like = [&](const plumb_matrix& x) {
      return x.dtype == PLUMB_NO_DTYPE || one_in(5) ? plumb_matrix{} : matrix(x.dtype, x.batch, x.rows, x.cols, false);
    };
    gradients = {sizeof gradients,
                 args.y,
                 like(args.x),
                 like(args.topk_weights),
                 like(args.gate_up),
                 like(args.down),
                 like(args.gate_up_bias),
                 like(args.down_bias)};
  }

  void conversion(Call& call) {
    const int format = pick({1, 2, 3, 4, 5, 6});
    const std::int64_t batch = pick({1, 1, 8});
    const std::int64_t rows = extent(14, 1);
    const std::int64_t k = extent(16, is_fp4(format) ? 32 : 1);
    const Quantized codes = operand(format, PLUMB_BF16, batch, rows, k);
    call.conversion.values = matrix(pick({PLUMB_BF16, PLUMB_F16, PLUMB_F32}), batch, rows, k);
    call.conversion.codes = codes.codes, call.conversion.scaling = codes.scaling;
  }

  std::mt19937_64 engine_;
  bool tame_;  // Everything is aligned.
  std::uintptr_t buffers_ = 0;
};

}  // namespace

std::string Call::summary() const {
  std::ostringstream out;
  if (kind == Kind::dense || kind == Kind::grouped) {
    out << (kind == Kind::dense ? "dense " : "grouped ") << product.d.rows << 'x' << product.d.cols << 'x'
        << product.a.cols << " formats " << product.a_scaling.format << product.b_scaling.format;
  } else if (kind == Kind::layer || kind == Kind::layer_backward) {
    out << (kind == Kind::layer ? "layer " : "backward ") << layer.x.rows << 'x' << layer.x.cols << 'x'
        << layer.down.cols << " format " << layer.down_scaling.format;
  } else {
    out << (kind == Kind::quantize ? "quantize " : "dequantize ") << conversion.values.rows << 'x'
        << conversion.values.cols << " format " << conversion.scaling.format;
  }
  return out.str();
}

Call call(int seed) { return Drawer(seed).draw(); }

}  // namespace plumb::drawn
