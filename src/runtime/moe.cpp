#include "runtime/moe.hpp"

#include <algorithm>

#include "kernels/moe/entries.hpp"
#include "runtime/launcher.hpp"
#include "runtime/memory_kind.hpp"
#include "runtime/quantized.hpp"

namespace plumb::detail::gpu {
namespace {

using moe::Access;
using moe::in_whole_chunks;

/// The instances of one kernel.
template <class Step>
class Launchers {
 public:
  explicit Launchers(Entry<moe::StepParams<Step>> (*entry)(Access))
      : launchers_{Launcher(entry(Access::half_chunks)), Launcher(entry(Access::half_elements)),
                   Launcher(entry(Access::float_elements))} {}

  auto& operator()(DType type, bool whole_chunks) {
    return launchers_[static_cast<int>(moe::access_to(type, whole_chunks))];
  }

 private:
  Launcher<moe::StepParams<Step>> launchers_[3];
};

class DeviceBackend final : public moe::Backend {
 public:
  DeviceBackend(const moe::Layer& layer, void* stream)
      : queue_{layer.device, static_cast<cudaStream_t>(stream), layer.options} {
    gpu_facts(layer.device);
  }

  [[nodiscard]] std::size_t workspace_size(const GroupedProblem& problem) const override {
    return problem.whole.quantized() ? quantized::workspace_size(problem) : gpu::workspace_size(problem);
  }

  [[nodiscard]] bool fuses_gate(const GroupedProblem& problem) const override {
    return problem.whole.quantized() ? quantized::fuses_gate(problem) : gpu::fuses_gate(problem);
  }

  [[nodiscard]] bool fuses_gather(const GroupedProblem& problem) const override {
    return !problem.whole.quantized() && gpu::fuses_gather(problem);
  }

  void run(const moe::Product& step) const override {
    if (step.problem.whole.quantized()) {
      quantized::run(step.problem, step.workspace, step.workspace_bytes, queue_.stream);
    } else {
      gpu::run(step.problem, step.workspace, step.workspace_bytes, queue_.stream);
    }
  }

  void sort(const moe::Routing& routing) const override {
    static Launcher rank(moe::rank_entry());
    static Launcher scan(moe::scan_entry());
    if (routing.few()) return;
    rank(queue_, queue_.at_most_allowed(routing.spans()), 1, {routing, routing.spans(), {}, queue_.release_early()});
    launch(scan, routing, routing.experts);
  }

  void run(const moe::Gather& step) const override {
    static Launcher list_tokens(moe::list_tokens_entry());
    static Launchers kernels(moe::gather_entry);
    if (!step.padded_rows.present()) return launch(list_tokens, step, ceil_div(step.routing.slots(), 32));
    launch(kernels(step.tokens.type, in_whole_chunks(step.tokens, step.width)), step,
           step.routing.slots() + (step.routing.few() ? step.routing.experts : 0));
  }

  void run(const moe::Combine& step) const override {
    static Launchers kernels(moe::combine_entry);
    const DType type = step.tokens.type;
    const bool whole =
        in_whole_chunks(step.tokens, step.width) && in_whole_chunks(step.unfinished, step.unfinished_width);
    launch(kernels(type, whole), step, step.routing.tokens, moe::segments_of(type, step.width));
  }

  void run(const moe::GateForward& step) const override {
    static Launchers kernels(moe::gate_entry);
    const DType type = step.pre_activation.type;
    launch(kernels(type, in_whole_chunks(step.pre_activation, step.gate.width)), step, step.rows,
           moe::segments_of(type, step.gate.width));
  }

  void run(const moe::GateBackward& step) const override {
    static Launchers kernels(moe::gate_backward_entry);
    const bool whole =
        in_whole_chunks(step.pre_activation, step.gate.width) && in_whole_chunks(step.down_bias, step.y_width);
    launch(kernels(step.pre_activation.type, whole), step, step.routing.slots());
  }

 private:
  /// With a warp for each segment of each line.
  template <class Step>
  void launch(Launcher<moe::StepParams<Step>>& kernel, const Step& step, int lines, int segments = 1) const {
    constexpr int kMostBlocks = 1 << 20;  // A warp's next item must fit in 31 bits.
    const int items = lines * segments;
    kernel(queue_, queue_.at_most_allowed(std::min(ceil_div(items, moe::kWarps), kMostBlocks)), 1,
           {step, items, Divisor(segments), queue_.release_early()});
  }

  Queue queue_;
};

}  // namespace

std::size_t workspace_size(const moe::Layer& layer) {
  return moe::workspace_size(layer, DeviceBackend(layer, nullptr));
}

void run(const moe::Layer& layer, std::span<const Region> memory, void* workspace, std::size_t workspace_bytes,
         void* stream) {
  const DeviceBackend backend(layer, stream);
  const DeviceScope scope(layer.device);
  for (const Region& region : memory) require_memory(region.name, region.bytes.lowest, layer.device);
  moe::run(layer, backend, workspace, workspace_bytes);
}

}  // namespace plumb::detail::gpu
