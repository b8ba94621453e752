// Finds which of many views shares memory with another, exactly, without trying each of them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "api/overlap.hpp"

namespace plumb::detail {

/// Addresses alone separate most views. Those that interleave, such as column slices or tiles of one matrix, are sorted
/// by their steps into trees, in which each node is a view that covers all those below it.
class OverlapIndex {
 public:
  static constexpr std::size_t kNoView = SIZE_MAX;

  explicit OverlapIndex(std::span<const Footprint> views);

  /// A view, other than `except`, that overlaps `other` or cannot be shown not to.
  [[nodiscard]] std::optional<std::size_t> find(const Footprint& other, std::size_t except = kNoView) const;

 private:
  struct Member {
    Footprint bytes;
    std::size_t view;
  };
  struct Node {
    Footprint bytes;
    std::size_t view;   // kNoView if it only covers others.
    std::size_t after;  // The next node that is not below this one.
  };
  /// Views whose address ranges form one chain.
  struct Cluster {
    std::uintptr_t begin, end;
    std::size_t first_node, end_node;
  };

  void add_leaves(std::span<const Member> members);
  void add_trees(std::span<Member> members, std::uintptr_t origin);
  void add_tree(std::span<Member> members, std::uintptr_t origin);

  std::vector<Node> nodes_;
  std::vector<Cluster> clusters_;
};

}  // namespace plumb::detail
