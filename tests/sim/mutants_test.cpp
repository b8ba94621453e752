// Deletes the kernels' waits, barriers and fences one at a time, and counts how often the simulator reports that.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include "plumb/sim.hpp"
#include "sim/layer.hpp"
#include "sim/products.hpp"

namespace plumb::rig {
namespace {

constexpr std::size_t kMostAttempts = 64;

using Attempt = std::function<void()>;  // It throws on a report.

/// A statement of the source, with every copy that the compiler has made of it.
struct Mutant {
  std::set<std::string> copies;
  std::vector<const Attempt*> attempts;
};

std::vector<Attempt> attempts_on_pipelined_kernels(Dice& dice) {
  std::vector<Attempt> attempts;
  for (const Product& product : all_products(dice, 1)) {
    if (product.kernel.find("hopper") == std::string::npos && product.kernel.find("sm120") == std::string::npos)
      continue;
    attempts.emplace_back([product] {
      const std::unique_ptr<Trial> trial = product.lay_out();
      trial->args.pdl = 1;
      trial->prepare();
      trial->launch();
      backend::wait(backend::main_stream());
    });
  }
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, backend::device());
  if (major != 9) return attempts;  // Only Hopper has pipelined kernels for a layer alone.
  for (const LayerCase& layer : layer_cases(dice)) attempts.emplace_back([layer] { run_layer(layer, false); });
  return attempts;
}

/// The opcode, and the innermost line that is more than a wrapper of it.
std::string statement_of(const std::string& synchronisation) {
  std::istringstream words(synchronisation);
  std::string opcode, line;
  words >> opcode;
  const auto is_wrapper = [&] {
    const auto is_in = [&](const char* part) { return line.find(part) != std::string::npos; };
    return is_in(".hpp:") || is_in("plumb/ptx/") || is_in("tile/pdl.cuh") || is_in("tile/wgmma.cuh") ||
           (opcode.starts_with("mbarrier") && is_in("tile/ring.cuh"));
  };
  while (words >> line && is_wrapper()) {
  }
  return opcode + " at " + line;
}

bool is_reported(const Mutant& mutant) {
  sim::settings().deleted = mutant.copies;
  const std::size_t count = std::min(mutant.attempts.size(), kMostAttempts);
  bool reported = false;
  for (std::size_t i = 0; i < count && !reported; ++i) {
    try {
      (*mutant.attempts[i * mutant.attempts.size() / count])();
    } catch (const std::runtime_error&) {
      reported = true;
    }
  }
  sim::take_reports();
  sim::settings().deleted.clear();
  return reported;
}

using Mutants = RigTest;

TEST_F(Mutants, AreReported) {
  Dice dice(sim::settings().seed);
  const std::vector<Attempt> attempts = attempts_on_pipelined_kernels(dice);
  std::map<std::string, Mutant> mutants;
  for (const Attempt& attempt : attempts) {
    attempt();
    for (const std::string& copy : sim::synchronisations_run()) {
      Mutant& mutant = mutants[statement_of(copy)];
      mutant.copies.insert(copy);
      if (mutant.attempts.empty() || mutant.attempts.back() != &attempt) mutant.attempts.push_back(&attempt);
    }
  }
  int reported = 0;
  for (const auto& [statement, mutant] : mutants) {
    const bool is_caught = is_reported(mutant);
    reported += int{is_caught};
    std::cout << (is_caught ? "reported " : "MISSED   ") << statement << '\n';
  }
  std::cout << reported << " of " << mutants.size() << " mutants are reported\n";
  EXPECT_GT(reported, 0.8 * mutants.size());  // Some statements repeat what another has done.
}

}  // namespace
}  // namespace plumb::rig
