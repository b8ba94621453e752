#include "sim/layer.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <tuple>

#include "rig/trial.hpp"

namespace plumb::rig {
namespace {

constexpr std::int64_t kChoices = 2;

/// Each buffer is in the host's memory and in the back end's, where it ends with its pages.
class Buffers {
 public:
  plumb_matrix add(plumb_dtype dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols, int offset = 0) {
    const std::int64_t pitch = dtype == PLUMB_E2M1 || dtype == PLUMB_U4 ? cols / 2 : cols,
                       size = dtype >= PLUMB_E4M3 ? 1 : bytes_of(dtype);
    Buffer& buffer = buffers_.emplace_back((batch * rows * pitch + offset) * size, offset * size);
    return {buffer.host.data() + buffer.offset, dtype, batch, rows, cols, rows * pitch, pitch, 1};
  }

  plumb_matrix add_filled(plumb_dtype dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols) {
    const Fill fill{{add(dtype, batch, rows, cols)}, Fill::reals, buffers_.size()};
    for (std::int64_t i = 0; i < fill.count(); ++i) fill(i);
    return {buffers_.back().host.data(), dtype, batch, rows, cols, rows * cols, cols, 1};
  }

  /// Copies the buffer that starts there, and returns where.
  void* upload(const void* data) const {
    for (const Buffer& buffer : buffers_) {
      if (buffer.host.data() + buffer.offset != data) continue;
      backend::upload(buffer.window.address(), buffer.host.data(), buffer.host.size(), backend::main_stream());
      return buffer.window.pointer<char>() + buffer.offset;
    }
    return nullptr;
  }

 private:
  struct Buffer {
    Buffer(std::size_t bytes, std::size_t skipped)
        : host(bytes, static_cast<char>(kPoisonByte)),
          window(bytes, skipped == 0 ? Place::last : Place::first),
          offset(skipped) {}

    std::vector<char> host;
    Window window;
    std::size_t offset;
  };
  std::deque<Buffer> buffers_;
};

void quantize(Buffers& buffers, const LayerCase& shape, plumb_matrix& weights, plumb_scaling& scaling,
              plumb_matrix& zeros) {
  const plumb_format format = shape.format;
  const std::int64_t rows = weights.rows, k = weights.cols;
  const std::int64_t group = shape.fp8_inputs ? 128 : (k % 64 == 0 ? 64 : 32);
  plumb_quantize_args args{.size = sizeof args, .values = weights, .device = PLUMB_HOST};
  const bool int4 = format == PLUMB_INT4;
  args.codes = buffers.add(int4 ? PLUMB_U4 : (format == PLUMB_MXFP4 ? PLUMB_E2M1 : PLUMB_E4M3), shape.experts, rows, k);
  args.scaling.format = format;
  args.scaling.scales = format >= PLUMB_MXFP4
                            ? buffers.add(int4 ? PLUMB_F16 : PLUMB_E8M0, shape.experts, rows, k / (int4 ? group : 32))
                            : buffers.add(PLUMB_F32, shape.experts, (rows + 127) / 128, (k + 127) / 128);
  throw_if_failed(plumb_quantize(&args, nullptr, 0, nullptr));
  weights = args.codes;
  scaling = args.scaling;
  if (!int4) return;
  const Elements zero_points{buffers.add(PLUMB_U8, shape.experts, rows, args.scaling.scales.cols)};
  for (std::int64_t i = 0; i < zero_points.count(); ++i)
    at<std::uint8_t>(zero_points.address({}) + i) = 7 + scramble(i) % 3;
  zeros = zero_points;
}

struct Layer {
  Layer(const LayerCase& shape, Buffers& buffers) : runs_backward(shape.format == PLUMB_UNQUANTIZED) {
    const auto input = [&](std::int64_t batch, std::int64_t rows, std::int64_t cols) {
      return buffers.add_filled(shape.dtype, batch, rows, cols);
    };
    const auto like = [&](const plumb_matrix& other) {
      if (other.data == nullptr) return plumb_matrix{};
      plumb_matrix same = other;
      same.data = buffers.add(shape.dtype, other.batch, other.rows, other.cols).data;
      return same;
    };
    args.device = PLUMB_HOST;
    args.sm_limit = shape.sm_limit;
    args.gate_order = shape.order;
    args.x = input(1, shape.tokens, shape.hidden);
    args.topk_weights = input(1, shape.tokens, kChoices);
    args.gate_up = input(shape.experts, 2 * shape.inner, shape.hidden);
    if (shape.n_major) std::tie(args.gate_up.row_stride, args.gate_up.col_stride) = std::pair(1, args.gate_up.rows);
    args.down = input(shape.experts, shape.hidden, shape.inner);
    if (shape.n_major) std::tie(args.down.row_stride, args.down.col_stride) = std::pair(1, args.down.rows);
    if (shape.gate_up_bias) args.gate_up_bias = input(shape.experts, 1, 2 * shape.inner);
    if (shape.down_bias) args.down_bias = input(shape.experts, 1, shape.hidden);
    args.y = like(args.x);
    args.pre_activation =
        buffers.add(shape.dtype, 1, shape.tokens * kChoices, 2 * shape.inner, shape.pre_activation_offset);

    auto* ids =
        &at<std::int32_t>(reinterpret_cast<std::uintptr_t>(buffers.add(PLUMB_F32, 1, shape.tokens, kChoices).data));
    for (std::int64_t i = 0; i < shape.tokens * kChoices; ++i)
      ids[i] = i == 9 ? -1 : static_cast<std::int32_t>(scramble(i) % shape.experts);
    args.topk_ids = ids;
    args.id_row_stride = kChoices;
    args.id_col_stride = 1;
    if (!runs_backward) {
      quantize(buffers, shape, args.gate_up, args.gate_up_scaling, args.gate_up_zero_points);
      if (shape.fp8_inputs || shape.quantized_down)
        quantize(buffers, shape, args.down, args.down_scaling, args.down_zero_points);
      if (shape.fp8_inputs) args.input_format = PLUMB_FP8_ROW;
      return;
    }
    gradients = {sizeof gradients,
                 input(1, shape.tokens, shape.hidden),
                 like(args.x),
                 like(args.topk_weights),
                 like(args.gate_up),
                 like(args.down),
                 like(args.gate_up_bias),
                 like(args.down_bias),
                 shape.overwrites};
  }

  std::map<std::string, plumb_matrix*> results() {
    return {{"y", &args.y},
            {"the pre-activation", &args.pre_activation},
            {"x's gradient", &gradients.x},
            {"topk_weights' gradient", &gradients.topk_weights},
            {"gate_up's gradient", &gradients.gate_up},
            {"down's gradient", &gradients.down},
            {"gate_up_bias' gradient", &gradients.gate_up_bias},
            {"down_bias' gradient", &gradients.down_bias}};
  }

  void move_to_back_end(const Buffers& buffers) {
    for (plumb_matrix* input : {&args.x, &args.topk_weights, &args.gate_up, &args.down, &args.gate_up_bias,
                                &args.down_bias, &args.gate_up_scaling.scales, &args.gate_up_zero_points,
                                &args.down_scaling.scales, &args.down_zero_points, &gradients.y}) {
      input->data = buffers.upload(input->data);
    }
    for (const auto& [name, result] : results()) result->data = buffers.upload(result->data);
    args.topk_ids = buffers.upload(args.topk_ids);
    args.device = backend::device();
  }

  void run() const {
    std::size_t forward_bytes = 0, backward_bytes = 0;
    throw_if_failed(plumb_moe_workspace_size(&args, &forward_bytes));
    if (runs_backward) throw_if_failed(plumb_moe_backward_workspace_size(&args, &gradients, &backward_bytes));
    const Window window(std::max(forward_bytes, backward_bytes), Place::last);
    window.poison(backend::main_stream());
    std::vector<char> on_host(args.device == PLUMB_HOST ? window.bytes() : 0);
    void* workspace = args.device == PLUMB_HOST ? on_host.data() : window.pointer();
    throw_if_failed(plumb_moe(&args, workspace, window.bytes(), backend::main_stream()));
    if (runs_backward)
      throw_if_failed(plumb_moe_backward(&args, &gradients, workspace, window.bytes(), backend::main_stream()));
    backend::wait(backend::main_stream());
  }

  bool runs_backward;
  plumb_moe_args args = plumb_moe_defaults();
  plumb_moe_gradients gradients{};
};

/// The two back ends round at the same places, but sum in different orders.
bool is_near(const plumb_matrix& on_back_end, const plumb_matrix& expected, double share) {
  const std::int64_t count = Elements{expected}.count(), size = bytes_of(expected.dtype);
  std::vector<char> got(count * size);
  backend::download(got.data(), reinterpret_cast<std::uintptr_t>(on_back_end.data), got.size(), backend::main_stream());
  const auto value = [&](const void* data, std::int64_t i) {
    return double{decode(expected.dtype, load_bits(expected.dtype, reinterpret_cast<std::uintptr_t>(data) + i * size))};
  };
  double largest = 0;
  for (std::int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(value(expected.data, i)));
  for (std::int64_t i = 0; i < count; ++i) {
    if (!(std::abs(value(got.data(), i) - value(expected.data, i)) < share * largest)) return false;
  }
  return true;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const LayerCase& layer) {
  return out << "T " << layer.tokens << ", H " << layer.hidden << ", I " << layer.inner << ", E " << layer.experts
             << ", type " << layer.dtype << ", format " << layer.format << ", order " << layer.order << ", offset "
             << layer.pre_activation_offset << ", sm_limit " << layer.sm_limit << (layer.n_major ? ", N-major" : "")
             << (layer.fp8_inputs ? ", FP8 inputs" : "") << (layer.overwrites ? ", overwriting" : "")
             << (layer.gate_up_bias ? "" : ", no gate_up_bias") << (layer.down_bias ? "" : ", no down_bias")
             << (layer.quantized_down ? ", quantised down" : "");
}

std::vector<LayerCase> layer_cases(Dice& dice) {
  std::vector<LayerCase> cases{{dice.between(513, 600), 128, 136},  // It gathers, and sorts in several passes.
                               {dice.between(200, 300), 160, 136, PLUMB_F16},
                               {.tokens = dice.between(40, 90), .hidden = 72, .inner = 40, .pre_activation_offset = 1},

                               {dice.between(40, 90), 67, 37},
                               {dice.between(40, 90), 68, 36, PLUMB_F32},
                               {dice.between(40, 90), 64, 40, PLUMB_F32},
                               {dice.between(1, 4), 4352, 24, PLUMB_BF16, PLUMB_MXFP4}};
  for (const plumb_format format : {PLUMB_FP8_128X128, PLUMB_MXFP4}) {
    for (const std::int64_t tokens : {dice.between(1, 9), dice.between(50, 70), dice.between(400, 450)}) {
      cases.push_back({tokens, 288, 128, PLUMB_BF16, format});
    }
  }
  for (LayerCase& layer : cases) {
    layer.order = dice.pick({PLUMB_GATE_FIRST, PLUMB_UP_FIRST, PLUMB_INTERLEAVED});
    layer.sm_limit = dice.pick({2, 4});
  }
  // The gate runs by itself if its two halves would straddle blocks of scales, or lie along the weights' lines.
  cases.push_back({dice.between(400, 450), 128, 72, PLUMB_BF16, PLUMB_FP8_128X128});
  cases.push_back({.tokens = dice.between(40, 90), .hidden = 64, .inner = 40, .n_major = true});
  cases.push_back({dice.between(50, 70), 96, 64, PLUMB_F16, PLUMB_MXFP8});
  for (const plumb_gate_order order : {PLUMB_GATE_FIRST, PLUMB_INTERLEAVED})  // A lane takes two chunks of a row.
    cases.push_back({.tokens = dice.between(40, 90), .hidden = 67, .inner = 264, .order = order, .overwrites = true});
  cases.push_back({.tokens = dice.between(40, 90), .hidden = 64, .inner = 264, .overwrites = true});
  // Without biases, Hopper's backward products gather y's gradient too.
  for (const bool n_major : {false, true}) {
    cases.push_back({.tokens = dice.between(513, 600),
                     .hidden = n_major ? 320 : 192,
                     .inner = n_major ? 72 : 136,
                     .dtype = n_major ? PLUMB_F16 : PLUMB_BF16,
                     .order = n_major ? PLUMB_INTERLEAVED : PLUMB_UP_FIRST,
                     .sm_limit = 2,
                     .n_major = n_major,
                     .overwrites = !n_major,
                     .gate_up_bias = false,
                     .down_bias = false});
  }
  // Nothing is copied then, and x's gradient is made in halves.
  cases.push_back({.tokens = dice.between(513, 530),
                   .hidden = 1088,
                   .inner = 8,
                   .sm_limit = 2,
                   .gate_up_bias = false,
                   .down_bias = false});
  // K is long enough for the warpgroups to finish tiles after alternate steps.
  cases.push_back({.tokens = dice.between(420, 500), .hidden = 776, .inner = 136, .sm_limit = 2, .down_bias = false});
  // x is too unaligned to be gathered by a product, and is copied in halves.
  cases.push_back({.tokens = dice.between(12, 20), .hidden = 1028, .inner = 16, .overwrites = true});
  // The narrower 16-bit tiles, after a copy and then with a gather.
  for (const std::int64_t tokens : {dice.between(140, 156), dice.between(190, 204)})
    cases.push_back({tokens, 192, 72, dice.pick({PLUMB_BF16, PLUMB_F16}), PLUMB_UNQUANTIZED, PLUMB_UP_FIRST, 0, 2});
  for (const std::int64_t experts : {10, 8})
    cases.push_back({.tokens = dice.between(513, 520), .hidden = 192, .inner = 72, .experts = experts});
  // Too many slots for one kernel to sort.
  cases.push_back({.tokens = dice.between(4100, 4300), .hidden = 64, .inner = 8, .down_bias = false});
  cases.push_back({.tokens = dice.between(4100, 4300), .hidden = 12, .inner = 4, .sm_limit = 2});
  // Without sm_limit, one launch sets up several products.
  for (const std::int64_t tokens : {dice.between(50, 70), dice.between(400, 450)}) cases.push_back({tokens, 128, 72});
  cases.push_back({.tokens = 100, .hidden = 128, .inner = 128, .format = PLUMB_FP8_128X128, .quantized_down = true});
  // Enough tiles for two blocks on each SM. TMA reads the scales of the first.
  cases.push_back({dice.between(48, 54), 512, 384, PLUMB_BF16, PLUMB_MXFP4, PLUMB_UP_FIRST});
  cases.push_back({dice.between(16, 54), 288, 360, PLUMB_F16, PLUMB_MXFP4, PLUMB_INTERLEAVED});
  cases.push_back({dice.between(16, 54), 320, 360, PLUMB_BF16, PLUMB_INT4});
  cases.push_back({dice.between(10, 14), 1024, 1024, PLUMB_BF16, PLUMB_MXFP4, PLUMB_GATE_FIRST, 0, 0, false, true});
  cases.push_back({dice.between(30, 54), 256, 384, PLUMB_BF16, PLUMB_FP8_128X128, PLUMB_UP_FIRST});
  // The step that permutes the rows picks them from the tokens, which may have been rounded to FP8.
  for (const auto& [format, hidden] : {std::pair{PLUMB_INT4, 320}, {PLUMB_MXFP4, 512}}) {
    cases.push_back({.tokens = dice.between(513, 530),
                     .hidden = hidden,
                     .inner = format == PLUMB_INT4 ? 64 : 256,
                     .format = format,
                     .fp8_inputs = format == PLUMB_MXFP4,
                     .experts = 32});
  }
  // The first product sorts the slots itself.
  cases.push_back({.tokens = 2, .hidden = 4352, .inner = 24, .sm_limit = 4});
  for (const plumb_gate_order order : {PLUMB_GATE_FIRST, PLUMB_INTERLEAVED}) {
    for (const plumb_format format : {PLUMB_UNQUANTIZED, PLUMB_FP8_128X128})
      cases.push_back({dice.between(1, 3), 160, 136, PLUMB_BF16, format, order, 0, 3});
  }
  // With a single step of K, a tile's rows are still in scratch when the next tile's bias comes.
  cases.push_back(
      {.tokens = dice.between(400, 450), .hidden = 128, .inner = 128, .format = PLUMB_FP8_128X128, .sm_limit = 2});
  for (const plumb_gate_order order : {PLUMB_UP_FIRST, PLUMB_INTERLEAVED}) {
    for (const auto& [tokens, hidden] : {std::pair{7, 320}, {60, 320}, {60, 288}, {200, 320}})
      cases.push_back({tokens, hidden, 72, PLUMB_BF16, PLUMB_INT4, order, 0, 2});
  }
  for (const plumb_format format : {PLUMB_MXFP4, PLUMB_INT4}) {
    for (const auto& [tokens, order] :
         {std::pair{3, PLUMB_GATE_FIRST}, {50, PLUMB_UP_FIRST}, {200, PLUMB_INTERLEAVED}, {520, PLUMB_GATE_FIRST}})
      cases.push_back({tokens, 256, 128, PLUMB_BF16, format, order, 0, 2, false, true});
    // These are rounded and streamed.
    cases.push_back(
        {3, 256, 128, format == PLUMB_INT4 ? PLUMB_F16 : PLUMB_BF16, format, PLUMB_GATE_FIRST, 0, 0, false, true});
  }
  // The first product quantises its results, for a short K and a long one, and in a last short block.
  for (const auto& [hidden, inner, order] : {std::tuple{128, 256, PLUMB_UP_FIRST}, {1664, 144, PLUMB_INTERLEAVED}}) {
    cases.push_back({.tokens = dice.between(200, 250),
                     .hidden = hidden,
                     .inner = inner,
                     .dtype = dice.pick({PLUMB_BF16, PLUMB_F16}),
                     .format = PLUMB_FP8_128X128,
                     .order = order,
                     .sm_limit = 2,
                     .quantized_down = true});
  }
  return cases;
}

std::string run_layer(const LayerCase& layer, bool compare) {
  Buffers buffers;
  Layer on_host(layer, buffers), on_back_end = on_host;
  on_back_end.move_to_back_end(buffers);
  on_back_end.run();
  if (!compare) return "";
  on_host.run();
  // A last bit may change a code of the second input.
  const double share = layer.fp8_inputs || layer.quantized_down ? 0.05 : 0.02;
  std::string differences;
  for (const auto& [name, expected] : on_host.results()) {
    if (expected->data != nullptr && !is_near(*on_back_end.results()[name], *expected, share))
      differences += name + " differs\n";
  }
  return differences;
}

}  // namespace plumb::rig
