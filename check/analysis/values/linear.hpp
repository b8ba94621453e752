// Values as a constant plus multiples of other values, modulo a power of two.
#pragma once

#include "analysis/values/values.hpp"

namespace plumb::check {

// No question is asked about more low bits than this, so values of 16 bits and more add without concern for width.
inline constexpr int kMaxModulusBits = 14;

struct Term {
  NodeId atom;
  uint32_t factor;
};

struct Linear {
  static constexpr size_t kCapacity = 7;

  std::span<const Term> terms() const { return {storage.data(), count}; }
  // False, and the form is spoilt, if the terms do not fit. Terms stay sorted by atom.
  bool add(NodeId atom, uint32_t factor);
  bool add(const Linear& other, uint32_t factor);
  void reduce(int bits);

  uint32_t constant = 0;
  uint32_t count = 0;
  std::array<Term, kCapacity> storage{};
};

class LinearForms {
 public:
  explicit LinearForms(const Values& values);

  // Modulo 2^32.
  Linear of(NodeId id) const;
  // Modulo 2^bits, where masks that keep those bits and atoms whose bits are known fall away.
  Linear modulo(NodeId id, int bits) const;

 private:
  std::optional<Linear> combine(const Node& node) const;
  void expand(Linear& sum, NodeId id, uint32_t factor, int bits, int& budget, bool& fits) const;

  const Values& values_;
  const Graph& graph_;
  std::vector<uint32_t> index_;  // kNone for an atom
  std::vector<Linear> forms_;
  std::unordered_map<NodeId, NodeId> wider_;  // for an argument that is also read as a whole word
};

}  // namespace plumb::check
