// Proves that a value is a multiple of a power of two, or finds what would make it so.
#pragma once

#include "analysis/values/conditions.hpp"
#include "analysis/values/linear.hpp"

namespace plumb::check {

// An argument, a loaded value or a variable's address must be `remainder` modulo 2^bits.
struct Need {
  NodeId symbol;
  int bits;
  uint32_t remainder;

  auto operator<=>(const Need&) const = default;
};

struct Proof {
  bool holds = false;  // once the needs are met
  std::vector<Need> needs;

  bool complete() const { return holds && needs.empty(); }
};

// It works backwards from the address, through sums, products and phis, until only symbols are left.
// A phi that is met again is taken to hold, which is induction over the loop's trips.
class Prover {
 public:
  explicit Prover(const Values& values) : values_(values), graph_(values.kernel.graph), forms_(values) {}

  Proof prove_aligned(const Event& access, int bits);
  const LinearForms& forms() const { return forms_; }

 private:
  struct Goal {
    NodeId node;
    int bits;
    uint32_t remainder;
    uint32_t horizon = kNone;  // the site's conditions hold only of values computed before this block
    uint32_t chain = kNone;    // conditions on the edge or arm that the value came by
    bool atom = false;         // its linear form has been taken apart already

    bool operator==(const Goal&) const = default;
  };

  struct GoalHash {
    size_t operator()(const Goal& g) const {
      return (g.node * size_t{1000003} + g.bits * size_t{16384} + g.remainder) * 31 + g.horizon + g.chain * size_t{7};
    }
  };

  Proof attempt(const Event& access, int bits);
  Proof solve(const Goal& first);
  bool split_sum(const Goal& goal, Linear form, std::vector<Goal>& goals);
  bool split_atom(const Goal& goal, std::vector<Goal>& goals, Proof& proof);
  bool split_phi(const Goal& goal, std::vector<Goal>& goals);
  bool split_bitwise(const Goal& goal, std::vector<Goal>& goals);
  bool either_zero(const Goal& first, const Goal& second, Proof& proof);
  bool follow_nominal(const Goal& goal, std::vector<Goal>& goals);
  void apply_conditions(const Goal& goal, Linear& form) const;
  bool excluded(uint32_t chain, uint32_t horizon) const;

  const Values& values_;
  const Graph& graph_;
  LinearForms forms_;
  std::optional<Conditions> conditions_;
  std::unordered_map<Goal, Proof, GoalHash> proved_;  // without conditions
  std::vector<Condition> site_;                       // the conditions at the access, while they are in use
  bool conditional_ = false;
  int budget_ = 0;
  int depth_ = 0;
};

}  // namespace plumb::check
