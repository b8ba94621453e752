// The three formats of a run's results.
#pragma once

#include "rules/rules.hpp"

namespace plumb::check {

struct Report {
  Outcome outcome;
  uint64_t allowed = 0, in_baseline = 0;  // findings that were left out

  size_t count(Severity severity) const;
  int exit_code() const;
};

// Items with equal keys keep their order.
template <class Item, class Key>
void rank_by(std::vector<Item>& items, Key key) {
  std::multimap<std::invoke_result_t<Key, const Item&>, Item> ranked;
  for (Item& item : items) ranked.emplace(key(item), std::move(item));
  items.clear();
  for (auto& [rank, item] : ranked) items.push_back(std::move(item));
}

// Makes one of the findings that say the same about the same place, and puts first those that matter most.
void merge_and_rank(std::vector<Finding>& findings);

// Which of the frames is the user's own line. 0 if there are none.
size_t headline_of(const Finding& finding);

// Control characters become question marks, so that no name or source line can drive a terminal.
std::string printable(std::string_view text);

std::string coverage_line(const Report& report);
// Unless `all` is set, it shortens and leaves out what would take it past 200 lines.
std::string to_text(const Report& report, bool all);
std::string to_json(const Report& report);
std::string to_sarif(const Report& report);

}  // namespace plumb::check
