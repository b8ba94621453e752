// Deletes the kernels' waits, barriers and fences one at a time, and counts how often the simulator reports that.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include "plumb/sim.hpp"
#include "rig/grouped_trial.hpp"
#include "rig/scaled_trial.hpp"
#include "sim/layer.hpp"
#include "sim/products.hpp"

namespace plumb::rig {
namespace {

constexpr std::size_t kMostAttempts = 64;

/// Statements that repeat what another has done, each as its opcode and file. docs/simulator.md says why.
const std::multiset<std::string> kRedundantOnHopper{
    "bar.warp.sync decoding_step.cuh",
    "bar.warp.sync decoding_step.cuh",
    "bar.warp.sync map_update.cuh",
    "bar.warp.sync row_writer.cuh",
    "bar.warp.sync team.cuh",
    "bar.warp.sync team.cuh",
    "cp.async.bulk.wait_group map_update.cuh",
    "griddepcontrol.wait gathering_math.cuh",
    "griddepcontrol.wait grouped_gathering_k.cu",
    "griddepcontrol.wait grouped_loader.cuh",
    "wgmma.wait_group.sync.aligned decoding_step.cuh",
    "wgmma.wait_group.sync.aligned fp4_math.cuh",
    "wgmma.wait_group.sync.aligned int4_math.cuh",
    "wgmma.wait_group.sync.aligned shifted_math.cuh",
};
const std::multiset<std::string> kRedundantOnSm120{"bar.warp.sync gemm.cu",
                                                   "fence.mbarrier_init.release.cluster ring.cuh",
                                                   "mbarrier.try_wait.parity.shared::cta.b64 fp8_math.cuh"};

bool is_hopper() {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, backend::device());
  return major == 9;
}

using Attempt = std::function<void()>;  // It throws on a report.

/// A statement of the source, with every copy that the compiler has made of it.
struct Mutant {
  std::set<std::string> copies;
  std::vector<const Attempt*> attempts;
};

void run_under_pdl(Trial& trial) {
  trial.args.pdl = 1;
  trial.prepare();
  trial.launch();
  backend::wait(backend::main_stream());
}

std::vector<Attempt> attempts_on_pipelined_kernels(Dice& dice) {
  std::vector<Attempt> attempts{[] {
    for (const GroupedCase& rare : {with_decreasing_offsets(false), with_an_empty_sum_after_a_narrow_tile()}) {
      GroupedTrial trial(rare);
      run_under_pdl(trial);
    }
  }};
  for (const Product& product : all_products(dice, 1)) {
    if (product.kernel.find("hopper") != std::string::npos || product.kernel.find("sm120") != std::string::npos)
      attempts.emplace_back([product] { run_under_pdl(*product.lay_out()); });
  }
  if (!is_hopper()) return attempts;  // Only Hopper has pipelined kernels for a layer alone.
  // Scales that FP16 cannot hold, in more steps than there are stages. A mutant's first attempt is never left out.
  attempts.emplace(attempts.begin(), [] {
    Coding weights = coded(PLUMB_MXFP4);
    weights.first_scale = weights.last_scale = 100;
    ScaledCase problem = scaled({plain(PLUMB_F16), weights}, 40, 64, 4096);
    problem.base.batch_invariant = true;  // K is not split.
    ScaledTrial trial(problem);
    run_under_pdl(trial);
  });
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
  if (line.find("staged_columns.cuh") != std::string::npos) words >> line;  // Its sync() is a wrapper too.
  return opcode + " at " + line;
}

std::string opcode_and_file(const std::string& statement) {
  const std::size_t file = statement.rfind('/') + 1;
  return statement.substr(0, statement.find(' ') + 1) + statement.substr(file, statement.rfind(':') - file);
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
  std::multiset<std::string> missed;
  for (const auto& [statement, mutant] : mutants) {
    const bool is_caught = is_reported(mutant);
    if (!is_caught) missed.insert(opcode_and_file(statement));
    std::cout << (is_caught ? "reported " : "MISSED   ") << statement << '\n';
  }
  const std::size_t reported = mutants.size() - missed.size();
  std::cout << reported << " of " << mutants.size() << " mutants are reported\n";
  EXPECT_GE(10 * reported, 9 * mutants.size());
  EXPECT_EQ(missed, is_hopper() ? kRedundantOnHopper : kRedundantOnSm120);
}

}  // namespace
}  // namespace plumb::rig
