#pragma once

#include <cstdint>

namespace plumb::sim {

/// The GPU that is simulated.
struct Model {
  /// A block's shared memory starts after the driver's.
  static constexpr std::uint32_t kReservedShared = 1024;
  static constexpr std::uint32_t kSharedWithoutOptIn = 48 * 1024;

  int capability;  ///< 90 for sm_90.
  std::uint32_t most_shared;
  int multiprocessors = 0;
  std::uint64_t seed = 0;
};

/// From PLUMB_SIM_GPU, PLUMB_SIM_SMS and PLUMB_SIM_SEED. A bad value ends the process with an error and status 2.
Model model_from_environment();

}  // namespace plumb::sim
