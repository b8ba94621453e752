#include "rules/common/block_hazards.hpp"

#include <fmt/core.h>

#include "rules/common/reach.hpp"

namespace plumb::check {
namespace {

constexpr size_t kSamplesNamed = 4;

struct BlockHazards : Hazards {
  explicit BlockHazards(const KernelCheck& check) : Hazards(check.values) {}
};

std::string thread_name(const Trial& trial, uint32_t thread) {
  const auto [x, y, z] = trial.index_of(thread);
  return trial.shape[0] == trial.threads() ? fmt::format("thread {}", x) : fmt::format("thread ({}, {}, {})", x, y, z);
}

// "in block 0 of 256 threads, when arg2 = 96".
std::string launch_of(const KernelCheck& check, const Hazards& hazards, const Trial& trial) {
  const Program& program = *hazards.program;
  std::vector<std::string> samples;
  std::set<std::string> named;
  for (const NodeId id : program.sampled) {
    const uint64_t value = sample_of(program, trial, id);
    const bool high_word =
        check.kernel.graph[id].op == Op::kArgument && check.kernel.graph[id].value == 4 && value == 0;
    if (!high_word && named.insert(check.words.expression(id)).second)
      samples.push_back(samples.size() < kSamplesNamed ? fmt::format("{} = {}", check.words.expression(id), value)
                                                       : "so on");
    if (samples.size() > kSamplesNamed) break;
  }
  const auto [x, y, z] = trial.shape;
  return fmt::format("in block 0, of {} threads{}{}{}",
                     x == trial.threads() ? std::to_string(x) : fmt::format("{} x {} x {}", x, y, z),
                     hazards.shape_is_guessed ? " (a guess, which --assume block.x=N replaces)" : "",
                     samples.empty() ? "" : ", when ", join_words(samples, "and"));
}

}  // namespace

void report_hazards(KernelCheck& kernel, const Rule& rule, Hazard::Kind kind,
                    HazardWords (*words)(const HazardSides&)) {
  const Hazards& hazards = kernel.shared<BlockHazards>();
  for (const Hazard& hazard : hazards.found) {
    if (hazard.kind != kind) continue;
    const Event &event = kernel.kernel.events[hazard.event], &other = kernel.kernel.events[hazard.other];
    const std::string what = other.access ? Describer::access(*other.access) : "barrier";
    const HazardWords said =
        words({event, other, thread_name(hazard.trial, hazard.thread), thread_name(hazard.trial, hazard.other_thread),
               fmt::format("the {} at {}", what, kernel.words.place(*other.instruction))});
    const bool doubtful = hazards.may_be_one_warp && hazard.thread / kLanes != hazard.other_thread / kLanes;
    Finding finding =
        kernel.words.finding(rule, doubtful ? Severity::kWarning : Severity::kError, *event.instruction, event.block);
    finding.message = said.message + (doubtful ? ", unless the block is one warp" : "");
    Finding* first = kernel.findings.add(std::move(finding));
    if (!first) continue;
    first->fix = said.fix;
    first->reach = kernel.shared<Reaches>().of(event);
    first->witness = {hazard.trial.index_of(hazard.thread), {}, hazard.address};
    first->notes.push_back("witness: " + said.witness);
    if (event.access)
      first->notes.push_back(fmt::format("address = {} = {:#x}", kernel.words.expression(event.a), hazard.address));
    first->notes.push_back(launch_of(kernel, hazards, hazard.trial));
  }
}

}  // namespace plumb::check
