// What lasts from one launch to the next.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "machine/global_memory.hpp"
#include "machine/grid.hpp"
#include "plumb/sim.hpp"

namespace plumb::sim {

struct Statement;

/// A cluster that has run.
struct Origin {
  std::shared_ptr<const Grid> grid;
  std::uint64_t cluster_index;
};

/// A wait, barrier or fence in the source, which may stand for several instructions.
struct Synchronisation {
  bool has_run = false, is_deleted = false;
};

class Gpu {
 public:
  /// Whether a report about these accesses would name new source lines.
  bool is_news(const Access& first, const Access& second);
  void report(Fault fault, std::string_view kernel, const std::string& text);
  std::vector<Report> take_reports();

  /// "thread 3 of block 1: opcode", and then its source lines.
  [[nodiscard]] std::string describe(const Access& access) const;

  Settings settings;
  GlobalMemory memory;
  std::vector<Origin> origins;  ///< Of the accesses in the memory's log.
  std::map<std::string, Synchronisation> synchronisations;
  std::set<std::string> forms;
  AccessLog cluster_log;             ///< For shared and tensor memory.
  std::vector<std::byte> registers;  ///< Of the running cluster.

 private:
  [[nodiscard]] const Statement* statement_of(const Access& access) const;

  std::vector<Report> reports_;
  std::set<std::pair<const Statement*, const Statement*>> reported_;
  std::set<std::vector<std::string>> reported_lines_;
};

}  // namespace plumb::sim
