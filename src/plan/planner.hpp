// A plan in the making, and the functions that add each kind of work to it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "plan/plan.hpp"
#include "plumb/core/arena.hpp"

namespace plumb::detail {

/// Hands out memory at any address.
class Memory {
 public:
  explicit Memory(std::uintptr_t address) : bound_(unsafe_assume<std::byte, Space::global>(address)) {}

  [[nodiscard]] std::size_t bytes() const { return arena_.bytes(); }

  template <class T, int Align = 128>
  Ptr<T, Space::global, Align> take(std::int64_t count) {
    return bound_[count == 0 ? Slot<T, Align>{} : arena_.add<T, Align>(count)];
  }

 private:
  Arena<256> arena_;
  BoundArena<Space::global, 256> bound_;
};

class Planner {
 public:
  Planner(Plan& plan, const Target& target, const Options& options, Workspace workspace)
      : target(target), memory(workspace.address), plan_(plan), sm_limit_(options.sm_limit), limit_(workspace.bytes) {}

  [[nodiscard]] int sms() const { return target.sms_within(sm_limit_); }

  /// For a kernel that strides over its work.
  [[nodiscard]] int blocks_for(std::int64_t items, int most = 1 << 30) const {
    return static_cast<int>(std::min<std::int64_t>(items, sm_limit_ > 0 ? std::min(most, sm_limit_) : most));
  }

  [[nodiscard]] bool fits() const { return bytes() <= limit_; }

  /// What could still be taken, in slots of whole 128 bytes but for the last.
  [[nodiscard]] std::size_t room() const {
    Memory next = memory;
    next.take<std::byte>(1);
    return next.bytes() > limit_ ? 0 : limit_ - next.bytes() + 1;
  }

  template <class Kind>
  void add(const Kind& step) {
    plan_.steps.add(step);
    plan_.workspace_bytes = bytes();
  }

  void note_short_of_workspace() { plan_.short_of_workspace = true; }

  /// Calls `attempt()`, and takes back all that it has added if it returns false.
  template <class Attempt>
  bool try_to(const Attempt& attempt) {
    const Memory before = memory;
    const std::size_t steps = plan_.steps.size(), bytes = plan_.workspace_bytes;
    if (attempt()) return true;
    memory = before;
    plan_.steps.truncate(steps);
    plan_.workspace_bytes = bytes;
    return false;
  }

  /// Calls `work()`, whose memory later steps may use again.
  template <class Work>
  void with_scratch(const Work& work) {
    const Memory before = memory;
    work();
    memory = before;
    reuses_memory_ = true;
  }

  [[nodiscard]] bool reuses_memory() const { return reuses_memory_; }

  const Target& target;
  Memory memory;

 private:
  [[nodiscard]] std::size_t bytes() const { return std::max(plan_.workspace_bytes, memory.bytes()); }

  Plan& plan_;
  int sm_limit_;
  std::size_t limit_;
  bool reuses_memory_ = false;
};

/// False, with nothing added, if no kernel can apply the problem's gate or follow its `picks`.
bool add_product(Planner& planner, const Problem& problem);

/// The estimate for one dense product with aligned operands, in microseconds.
double dense_time(const Problem& problem, const Target& target);

// These take operands as they are. Those that return false have added nothing.
void add_dense(Planner& planner, const Problem& problem);
bool add_grouped(Planner& planner, const Problem& problem);
bool add_grouped_in_place(Planner& planner, const Problem& problem, const GateGradient* gradient = nullptr);

/// For unquantised groups. False, with nothing added, if the usual steps are the fastest that fit the workspace.
bool add_groups_by_estimate(Planner& planner, const Problem& problem);

bool light_can_take(const Problem& problem, const KernelRow& row);

/// The light kernel, in the very workspace that the other kernels would need.
void add_light_groups(Planner& planner, const Problem& problem, int kernel);

/// Takes that workspace.
void take_group_table(Planner& planner, const Problem& problem);

struct PartialShape;
void add_reduce(Planner& planner, const Tiling& tiling, const GemmOutputs& outputs, const PartialShape& shape);

/// For unquantised groups, in the very workspace that the other kernels would need.
bool add_streamed_groups(Planner& planner, const Problem& problem);

/// Whether 4-bit groups are best multiplied in narrow tiles, beside permuted rows, even if they could be streamed.
bool prefers_narrow_tiles(const Planner& planner, const Problem& problem);

/// Whether the rows beside 4-bit groups are best copied by a Permute step, which can follow `picks`.
bool permutes_rows(const Planner& planner, const Problem& problem);

/// With `routing`, A is a layer's tokens, and the product sorts their slots itself.
bool add_streamed(Planner& planner, const Problem& problem, const moe::Routing* routing = nullptr);

/// Whether the streaming kernel can read an FP4 operand's scales where they lie.
bool streams_scales(const Scaling& scaling);

/// Refuses, by name, a format that only the CPU has.
void require_gpu_format(Format format);

/// Whether the operands lie as every kernel needs them to, if it is to apply the problem's gate.
bool suits_gate(const Problem& problem);

/// Copies those that are not null, and points them to their aligned_copy().
void add_repack(Planner& planner, Lines* a, Lines* b);

/// Likewise, in the order of Permute and with whole runs.
void add_permute(Planner& planner, Lines& lines, int run, Permute::Picks picks = {});

void add_conversion(Planner& planner, const Conversion& conversion, convert::Side side = convert::Side::none);

/// Quantises a few aligned 16-bit rows to fp8_row, and dequantises them to `to`, of the same type, in one step.
bool add_rounding_to_fp8(Planner& planner, const Operand& values, const Operand& to, std::int64_t rows, std::int64_t k);

void add_relayout(Planner& planner, convert::Relayout step);

}  // namespace plumb::detail
