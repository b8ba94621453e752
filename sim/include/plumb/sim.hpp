// The controls of the simulated GPU. A program that only wants its reports printed needs none of them.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace plumb::sim {

enum class Fault : std::uint8_t {
  race,                 ///< Nothing orders two accesses, and one of them writes.
  missing_proxy_fence,  ///< They are ordered, but a copy engine or a tensor core need not see that.
  missing_map_fence,    ///< A copy uses a tensor map in global memory that its block has not acquired.
  before_grid_wait,     ///< A kernel that may start early touches global memory before it has waited.
  misaligned,
  out_of_range,
  never_written,
  early_exit,  ///< A block leaves while a peer, or work of its own, may need its memory.
  deadlock,
  illegal,        ///< Another rule of the instruction set is broken, or the kernel traps.
  not_simulated,  ///< The simulator does not know this instruction, modifier or descriptor bit.
};

struct Report {
  Fault fault;
  std::string text;
};

/// The reports since the last call. Each was printed when it was made, unless `Settings::quiet`; a program that ends
/// with some untaken exits with 1. Taking them also revives a GPU whose kernel was stopped by a fault.
std::vector<Report> take_reports();

struct Settings {
  /// 0 ends asynchronous work at once, and 1 as late as possible. Other seeds draw its end and the warps' turns.
  std::uint64_t seed = 0;
  bool quiet = false;

  /// Accepts what well-known kernels do though the instruction set forbids it. The manual has the list.
  bool allow_common_liberties = false;

  /// Some of synchronisations_run(), which kernels then run without.
  std::set<std::string> deleted;
};

/// They start from PLUMB_SIM_SEED. Change them only between launches.
Settings& settings();

/// The waits, barriers and fences that have run since the last call, each named by its opcode and source lines.
std::vector<std::string> synchronisations_run();

/// Every opcode that has run, with the fields of its descriptors that change its meaning.
std::vector<std::string> forms_run();

struct KernelUse {
  std::string name;  ///< Demangled.
  std::uint64_t launches;
};

/// The program's kernels that have code for the simulated GPU.
std::vector<KernelUse> kernel_uses();

}  // namespace plumb::sim
