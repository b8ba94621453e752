#include "machine/gpu.hpp"

#include <cstdio>

#include "base/text.hpp"
#include "machine/cluster.hpp"

namespace plumb::sim {
namespace {

constexpr std::size_t kMostReports = 8;

constexpr const char* kFaultNames[] = {"race",
                                       "missing proxy fence",
                                       "missing tensor-map fence",
                                       "access before the grid wait",
                                       "misaligned access",
                                       "access out of range",
                                       "memory never written",
                                       "early exit",
                                       "deadlock",
                                       "illegal instruction",
                                       "not simulated"};
static_assert(std::size(kFaultNames) == static_cast<std::size_t>(Fault::not_simulated) + 1);

std::string name_of(Dim3 at, Dim3 extent) {
  return volume(extent) == extent[0] ? concat(at[0]) : concat("(", at[0], ", ", at[1], ", ", at[2], ")");
}

}  // namespace

bool Gpu::is_news(const Access& first, const Access& second) {
  if (reports_.size() >= kMostReports || !reported_.emplace(statement_of(first), statement_of(second)).second)
    return false;
  std::vector<std::string> lines;
  for (const Access* access : {&first, &second}) {
    for (std::string& line : origins[access->origin].grid->program->listing.lines_of(*statement_of(*access))) {
      lines.push_back(std::move(line));
    }
  }
  return reported_lines_.insert(lines).second;
}

void Gpu::report(Fault fault, std::string_view kernel, const std::string& text) {
  reports_.push_back({fault, concat(kFaultNames[static_cast<int>(fault)], " in ", readable_name(kernel), ": ", text)});
  if (!settings.quiet) std::fprintf(stderr, "plumb-sim: %s\n", reports_.back().text.c_str());
}

std::vector<Report> Gpu::take_reports() {
  reported_.clear();
  reported_lines_.clear();
  return std::exchange(reports_, {});
}

const Statement* Gpu::statement_of(const Access& access) const {
  return &origins[access.origin].grid->program->listing.statements[access.pc];
}

std::string Gpu::describe(const Access& access) const {
  const Origin& origin = origins[access.origin];
  const Shape& shape = origin.grid->shape;
  const Listing& listing = origin.grid->program->listing;
  const std::uint32_t threads = shape.warps_in_block() * kLanes;
  const std::uint32_t thread = access.epoch.agent - kFirstThreadAgent + first_lane(access.epoch.lanes);
  const Statement& statement = *statement_of(access);

  std::string text = concat("\n  thread ", name_of(coordinates_of(thread % threads, shape.block), shape.block),
                            " of block ", name_of(shape.block_at(origin.cluster_index, thread / threads), shape.grid));
  if (origin.grid != origins.back().grid) text += concat(" of ", readable_name(listing.name), ", in another stream");
  text += concat(": ", statement.opcode == "}" ? "exit" : statement.opcode);
  for (const std::string& line : listing.lines_of(statement)) text += concat("\n      ", line);
  return text;
}

}  // namespace plumb::sim
