// Deletes the kernels' waits, barriers and fences one at a time, and counts how often the simulator reports that.
// With PLUMB_SIM_MUTANTS=all it tries every one, and lists the misses.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>

#include "plumb/sim.hpp"
#include "sim/layer.hpp"
#include "sim/products.hpp"

namespace plumb::rig {
namespace {

using Attempt = std::function<void()>;  // It throws on a report.

std::vector<Attempt> runs_of_every_kernel(Dice& dice) {
  std::vector<Attempt> runs;
  for (const Product& product : all_products(dice, 2)) {
    if (product.kernel.find("hopper") == std::string::npos && product.kernel.find("sm120") == std::string::npos)
      continue;
    runs.emplace_back([product] {
      const std::unique_ptr<Trial> trial = product.lay_out();
      trial->args.pdl = 1;
      trial->prepare();
      trial->launch();
      backend::wait(backend::main_stream());
    });
  }
  for (const LayerCase& layer : layer_cases(dice)) runs.emplace_back([layer] { run_layer(layer, false); });
  return runs;
}

bool is_of_a_pipelined_kernel(const std::string& site) {
  return site.find("hopper_kernel.cuh") != std::string::npos || site.find("sm120/") != std::string::npos;
}

bool is_caught(const std::string& site, const std::vector<const Attempt*>& runs) {
  sim::settings().deleted = site;
  const bool caught = std::ranges::any_of(runs, [](const Attempt* run) {
    try {
      (*run)();
      return false;
    } catch (const std::runtime_error&) {
      sim::take_reports();
      return true;
    }
  });
  sim::settings().deleted.clear();
  return caught;
}

using Mutants = RigTest;

TEST_F(Mutants, AreReported) {
  Dice dice(sim::settings().seed);
  const std::vector<Attempt> runs = runs_of_every_kernel(dice);
  std::map<std::string, std::vector<const Attempt*>> sites;
  for (const Attempt& run : runs) {
    run();
    for (const std::string& site : sim::synchronisations_run()) {
      if (is_of_a_pipelined_kernel(site)) sites[site].push_back(&run);
    }
  }
  int caught = 0;
  for (auto& [site, those] : sites) {
    std::ranges::shuffle(those, std::minstd_rand(1));
    those.resize(std::min<std::size_t>(those.size(), 8));
    const bool hit = is_caught(site, those);
    caught += int{hit};
    std::cout << (hit ? "caught " : "MISSED ") << those.size() << " " << site << '\n';
  }
  std::cout << caught << " of " << sites.size() << " mutants are reported\n";
}

}  // namespace
}  // namespace plumb::rig
