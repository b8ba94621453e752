#pragma once

#include "plumb/ptx/thread.cuh"

namespace plumb {

/// Shares out a multiprocessor's registers in a block of one producer warpgroup and `Consumers` others. The kernel
/// needs __launch_bounds__(kThreads, 1), and each whole warpgroup makes one of the calls as it takes its role's branch.
template <int Consumers, int ProducerRegisters = 24>
class RegisterBudget {
  static_assert(Consumers >= 2 && Consumers <= 7,
                "plumb: a register budget is for 2 to 7 consumer warpgroups; a lone one has all its registers anyway");
  static constexpr int kAtLaunch = 512 / (Consumers + 1) / 8 * 8;
  static_assert(ProducerRegisters >= 24 && ProducerRegisters <= kAtLaunch && ProducerRegisters % 8 == 0,
                "plumb: a producer keeps a multiple of 8 registers, from 24 up to its even share of the block's");

 public:
  static constexpr int kThreads = 128 * (Consumers + 1);
  /// With more, the consumers would wait for ever for registers that nobody gives up.
  static constexpr int kConsumerRegisters = kAtLaunch + (kAtLaunch - ProducerRegisters) / Consumers / 8 * 8;

  PLUMB_DEVICE static void become_producer() { ptx::shrink_registers<ProducerRegisters>(); }
  PLUMB_DEVICE static void become_consumer() { ptx::grow_registers<kConsumerRegisters>(); }
};

}  // namespace plumb
