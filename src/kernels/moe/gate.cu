// The gated activation between an expert's products, and its derivative.
#include "kernels/gate_inputs.cuh"
#include "kernels/moe/chunks.cuh"

namespace plumb::detail::moe {
namespace {

template <class T>
struct Halves {
  Chunk<T> gate, up;
};

/// A row of 2 I values, seen as I pairs.
template <class T, bool Whole>
class PairedLine {
  static_assert(!Whole || sizeof(T) == 2);

 public:
  PLUMB_DEVICE PairedLine(const GateShape& shape, const Rows& operand, int row)
      : woven_(Whole && shape.order == GateOrder::interleaved),
        gate_(operand, 0, row, shape.width, shape.first_gate(), shape.step()),
        up_(operand, 0, row, shape.width, woven_ ? kChunk<T> : shape.first_up(), shape.step()) {}

  [[nodiscard]] PLUMB_DEVICE Halves<T> read(int index) const {
    const Halves<T> raw{gate_.read(column(index)), up_.read(column(index))};
    if (!woven_) return raw;
    Halves<T> halves{};
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) {
      const Chunk<T>& source = 2 * i < kChunk<T> ? raw.gate : raw.up;
      halves.gate.set(i, source.get(2 * i % kChunk<T>));
      halves.up.set(i, source.get(2 * i % kChunk<T> + 1));
    }
    return halves;
  }

  PLUMB_DEVICE void write(int index, const Halves<T>& halves) const {
    Halves<T> raw = halves;
    if (woven_) {
#pragma unroll
      for (int i = 0; i < kChunk<T>; ++i) {
        Chunk<T>& target = 2 * i < kChunk<T> ? raw.gate : raw.up;
        target.set(2 * i % kChunk<T>, halves.gate.get(i));
        target.set(2 * i % kChunk<T> + 1, halves.up.get(i));
      }
    }
    gate_.write(column(index), raw.gate);
    up_.write(column(index), raw.up);
  }

 private:
  [[nodiscard]] PLUMB_DEVICE int column(int index) const { return woven_ ? 2 * index : index; }

  bool woven_;  // Then the two lines are the even and the odd chunks, and each holds both halves.
  Line<T, Whole> gate_, up_;
};

template <class T>
PLUMB_DEVICE Chunk<T> gated(const GateFunction& function, DType type, const Values<T>& gate, const Values<T>& up) {
  Values<T> results;
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) results.words[i] = apply_gate(function, gate.words[i], up.words[i]);
  return chunk_of<T>(type, results);
}

template <class T, bool Whole>
__global__ void __launch_bounds__(kThreads, 4)
    apply_gate(const __grid_constant__ StepParams<ByWarps<ApplyGate>> params) {
  const ByWarps<ApplyGate>& work = await_step(params);
  const ApplyGate& step = work.job;
  const DType type = step.padded_gated.type;
  for (int item = first_item(); item < work.items; item += item_stride()) {
    const auto [row, segment] = work.segments.divide(item);
    const int chunk = 32 * segment + ptx::lane_index();
    if (chunk * kChunk<T> >= step.gate.width) continue;
    const Halves<T> halves = PairedLine<T, Whole>(step.gate, step.pre_activation, row).read(chunk);
    Line<T, true>(step.padded_gated, 0, row, step.gate.width)
        .write(chunk,
               gated<T>(step.gate.function, type, values_of<T>(type, halves.gate), values_of<T>(type, halves.up)));
  }
}

/// Adds the products of those elements that lie inside the line: padding may hold anything.
template <class T, bool Whole>
PLUMB_DEVICE float add_products(float sum, const Values<T>& a, const Values<T>& b, int inside) {
#pragma unroll
  for (int i = 0; i < kChunk<T>; ++i) {
    if (Whole || i < inside) sum = fmaf(a.words[i], b.words[i], sum);
  }
  return sum;
}

/// Returns this lane's share of h times dY W_down.
template <class T, bool Whole>
PLUMB_DEVICE float differentiate(const GateBackward& step, int row, float weight) {
  const GateShape& shape = step.gate;
  const DType type = step.padded_gated.type;
  const PairedLine<T, Whole> pre_activation(shape, step.pre_activation, row);
  const PairedLine<T, Whole> pre_gradient(shape, step.pre_gradient, row);
  const Line<T, true> in_place(step.padded_gated, 0, row, shape.width);
  Chunk<T> incoming{};
  Halves<T> halves{};
  const auto read = [&](int chunk) {
    if (chunk * kChunk<T> >= shape.width) return;
    incoming = in_place.read(chunk);
    halves = pre_activation.read(chunk);
  };
  float sum = 0;
  read(ptx::lane_index());
#pragma unroll 1
  for (int chunk = ptx::lane_index(); chunk < chunks_in<T>(shape.width); chunk += 32) {
    const Values<T> gradient = values_of<T>(type, incoming);
    Values<T> gate = values_of<T>(type, halves.gate);
    Values<T> up = values_of<T>(type, halves.up);
    Values<T> results = values_of<T>(type, gated<T>(shape.function, type, gate, up));
    sum = add_products<T, Whole>(sum, results, gradient, shape.width - chunk * kChunk<T>);
#pragma unroll
    for (int i = 0; i < kChunk<T>; ++i) {
      const GateInputs inputs = gate_inputs(shape.function, gate.words[i], up.words[i]);
      const GateSlopes slopes = slopes_of(shape.function, inputs, sigmoid_of(shape.function.z(inputs.g)));
      results.words[i] *= weight;
      gate.words[i] = weight * gradient.words[i] * slopes.gate;
      up.words[i] = weight * gradient.words[i] * slopes.up;
    }
    in_place.write(chunk, chunk_of<T>(type, results));
    if (step.pre_gradient.present()) pre_gradient.write(chunk, {chunk_of<T>(type, gate), chunk_of<T>(type, up)});
    read(chunk + 32);  // At the top of the loop, ptxas would put off one load until its first use.
  }
  return sum;
}

/// Adds this lane's share of the expert's bias times dY.
template <class T, bool Whole>
PLUMB_DEVICE float add_bias_term(float sum, const GateBackward& step, int slot, int row) {
  const DType type = step.down_bias.type;
  const Line<T, Whole> bias(step.down_bias, expert_of(step.routing, slot), 0, step.y_width);
  const Line<T, true> gradient(step.padded_y_gradient, 0, row, step.y_width);
  constexpr int kInFlight = Whole ? 4 : 1;
#pragma unroll kInFlight
  for (int chunk = ptx::lane_index(); chunk < chunks_in<T>(step.y_width); chunk += 32) {
    const Chunk<T> a = bias.read(chunk), b = gradient.read(chunk);
    sum = add_products<T, Whole>(sum, values_of<T>(type, a), values_of<T>(type, b), step.y_width - chunk * kChunk<T>);
  }
  return sum;
}

PLUMB_DEVICE float sum_of_dots(const GateBackward& step, int row) {
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < step.dots.parts; ++part)
    sum += load(step.dots.first + (std::int64_t{part} * step.routing.slots() + row));
  return sum;
}

__global__ void __launch_bounds__(kThreads) add_dots(const __grid_constant__ StepParams<ByWarps<GateBackward>> params) {
  const GateBackward& step = await_step(params).job;
  const Routing& routing = step.routing;
  const auto write = [&](int slot, float gradient) {
    const auto [token, choice] = routing.slots_per_token.divide(slot);
    write_element(step.weight_gradient, token, choice, gradient);
  };
  const int routed = load(routing.offsets + (routing.experts - 1));
  // An index stands for a row, so that neighbours read neighbouring dots, and then for a slot.
  for (int index = 32 * first_item() + ptx::lane_index(); index < routing.slots(); index += 32 * item_stride()) {
    if (index < routed) write(load(step.dots.row_slots + index), sum_of_dots(step, index));
    if (routed < routing.slots() && load(routing.rows + index) == kNoRow) write(index, 0);
  }
}

#if __CUDA_ARCH__ >= 1000
constexpr int kBackwardBlocks = 2;  // More would spill.
#else
constexpr int kBackwardBlocks = 3;
#endif

template <class T, bool Whole>
__global__ void __launch_bounds__(kThreads, Whole ? kBackwardBlocks : 1)
    gate_backward(const __grid_constant__ StepParams<ByWarps<GateBackward>> params) {
  const ByWarps<GateBackward>& work = await_step(params);
  const GateBackward& step = work.job;
  const bool leads = ptx::lane_index() == 0;
  for (int slot = first_item(); slot < work.items; slot += item_stride()) {
    const auto [token, choice] = step.routing.slots_per_token.divide(slot);
    const int row = load(step.routing.rows + slot);
    const float weight = read_element(step.weights, token, choice);
    float sum = 0;
    if (row != kNoRow) {
      if (step.dots.parts == 0) sum = differentiate<T, Whole>(step, row, weight);
      if (leads && step.dots.parts > 0) sum = sum_of_dots(step, row);
      if (step.down_bias.present()) sum = add_bias_term<T, Whole>(sum, step, slot, row);
      if (leads && step.padded_factors.present()) {
        write_element(step.padded_factors, row, kWeightColumn, weight);
        write_element(step.padded_factors, row, kOneColumn, 1);
      }
    }
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (leads && step.weight_gradient.present()) write_element(step.weight_gradient, token, choice, sum);
  }
}

}  // namespace

const Entries<ApplyGate> kApplyGate = {
    {apply_gate<Half, true>, kThreads}, {apply_gate<Half, false>, kThreads}, {apply_gate<float, false>, kThreads}};
const Entries<GateBackward> kGateBackward = {{gate_backward<Half, true>, kThreads},
                                             {gate_backward<Half, false>, kThreads},
                                             {gate_backward<float, false>, kThreads}};
const StepEntry<ByWarps<GateBackward>> kAddDots{add_dots, kThreads};

}  // namespace plumb::detail::moe
