#include "api/overlap_index.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "problem/lines.hpp"

namespace plumb::detail {
namespace {

/// So few views are as soon tried one by one.
constexpr std::size_t kFewViews = 8;

/// One for each step, and the last for bytes.
constexpr int kAxes = 4;
using Place = std::array<std::int64_t, kAxes>;

std::uintptr_t end_of(const Footprint& view) { return view.lowest + view.span(); }

/// The same bytes, with falling steps, of which none is left that leaves no gaps. Unused steps are 0.
Footprint simplified(const Footprint& view) {
  std::array<std::pair<std::int64_t, std::int64_t>, 3> axes;
  for (int i = 0; i < 3; ++i) axes[i] = {view.last[i] == 0 ? 0 : view.step[i], view.last[i]};
  std::ranges::sort(axes, std::greater{});
  Footprint simple{view.lowest, view.element_bytes};
  for (int i = 2; i >= 0; --i) {
    const auto [step, last] = axes[i];
    if (step <= simple.element_bytes) {
      simple.element_bytes += step * last;
    } else {
      simple.step[i] = step;
      simple.last[i] = last;
    }
  }
  return simple;
}

/// How many of each of its steps, and then bytes, lead from `origin` to a view.
Place corner(const Footprint& view, std::uintptr_t origin) {
  Place place{0, 0, 0, static_cast<std::int64_t>(view.lowest - origin)};
  for (int i = 0; i < 3 && view.step[i] != 0; ++i) {
    place[i] = place.back() / view.step[i];
    place.back() %= view.step[i];
  }
  return place;
}

/// Where some views of equal steps lie, along each axis.
class Bounds {
 public:
  void add(const Footprint& view, std::uintptr_t origin) {
    const Place start = corner(view, origin);
    for (int i = 0; i < kAxes; ++i) {
      const std::int64_t length = i < 3 ? view.last[i] + 1 : view.element_bytes;
      first_start_[i] = std::min(first_start_[i], start[i]);
      last_start_[i] = std::max(last_start_[i], start[i]);
      end_[i] = std::max(end_[i], start[i] + length);
      lengths_[i] += static_cast<double>(length);
    }
  }

  [[nodiscard]] Footprint cover(const std::array<std::int64_t, 3>& step, std::uintptr_t origin) const {
    Footprint all{origin + first_start_.back(), end_.back() - first_start_.back(), step};
    for (int i = 0; i < 3; ++i) {
      all.lowest += first_start_[i] * step[i];
      all.last[i] = end_[i] - 1 - first_start_[i];
    }
    return all;
  }

  /// Halves along it share the least.
  [[nodiscard]] int most_spread_axis() const {
    const auto spread = [&](int i) { return static_cast<double>(last_start_[i] - first_start_[i]) / lengths_[i]; };
    return std::ranges::max({0, 1, 2, 3}, {}, spread);
  }

 private:
  Place first_start_{INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX}, last_start_{}, end_{};
  std::array<double, kAxes> lengths_{};
};

}  // namespace

OverlapIndex::OverlapIndex(std::span<const Footprint> views) {
  std::vector<Member> members;
  members.reserve(views.size());
  for (std::size_t view = 0; view < views.size(); ++view) {
    if (views[view].element_bytes != 0) members.push_back({views[view], view});
  }
  std::ranges::sort(members, {}, [](const Member& member) { return member.bytes.lowest; });
  nodes_.reserve(members.size());
  clusters_.reserve(members.size());
  for (auto next = members.begin(); next != members.end();) {
    const auto first = next++;
    Cluster cluster{first->bytes.lowest, end_of(first->bytes), nodes_.size(), 0};
    for (; next != members.end() && next->bytes.lowest < cluster.end; ++next) {
      cluster.end = std::max(cluster.end, end_of(next->bytes));
    }
    const std::span chain(first, next);
    const bool can_be_covered = cluster.end - cluster.begin <= kMaxSpanBytes;
    chain.size() > kFewViews&& can_be_covered ? add_trees(chain, cluster.begin) : add_leaves(chain);
    cluster.end_node = nodes_.size();
    clusters_.push_back(cluster);
  }
}

void OverlapIndex::add_leaves(std::span<const Member> members) {
  for (const auto& [bytes, view] : members) nodes_.push_back({bytes, view, nodes_.size() + 1});
}

void OverlapIndex::add_trees(std::span<Member> members, std::uintptr_t origin) {
  for (Member& member : members) member.bytes = simplified(member.bytes);
  const auto steps = [](const Member& member) { return member.bytes.step; };
  std::ranges::sort(members, {}, steps);
  while (!members.empty()) {
    const std::span<Member> alike = std::ranges::equal_range(members, steps(members.front()), {}, steps);
    add_tree(alike, origin);
    members = members.subspan(alike.size());
  }
}

void OverlapIndex::add_tree(std::span<Member> members, std::uintptr_t origin) {
  if (members.size() <= kFewViews / 2) return add_leaves(members);
  Bounds bounds;
  for (const Member& member : members) bounds.add(member.bytes, origin);
  const std::size_t root = nodes_.size();
  nodes_.push_back({bounds.cover(members.front().bytes.step, origin), kNoView, 0});

  const int axis = bounds.most_spread_axis();
  const auto middle = members.begin() + std::ssize(members) / 2;
  std::ranges::nth_element(members, middle, {}, [&](const Member& member) {
    return std::pair(corner(member.bytes, origin)[axis], member.bytes.lowest);
  });
  add_tree({members.begin(), middle}, origin);
  add_tree({middle, members.end()}, origin);
  nodes_[root].after = nodes_.size();
}

std::optional<std::size_t> OverlapIndex::find(const Footprint& other, std::size_t except) const {
  if (other.element_bytes == 0) return {};
  auto cluster = std::ranges::upper_bound(clusters_, other.lowest, {}, &Cluster::end);
  for (; cluster != clusters_.end() && cluster->begin < end_of(other); ++cluster) {
    for (std::size_t at = cluster->first_node; at < cluster->end_node;) {
      const Node& node = nodes_[at];
      const bool leaf = node.view != kNoView;
      const bool meets = (!leaf || node.view != except) && overlap(node.bytes, other) != Overlap::no;
      if (meets && leaf) return node.view;
      at = meets ? at + 1 : node.after;
    }
  }
  return {};
}

}  // namespace plumb::detail
