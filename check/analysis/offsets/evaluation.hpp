// What one thread of one block computes on the way to an access, on a given trip of each loop around it.
#pragma once

#include "analysis/values/loops.hpp"
#include "analysis/values/values.hpp"

namespace plumb::check {

struct Point {
  std::array<uint32_t, 3> thread{}, block{};
  std::vector<uint32_t> trips;  // outermost loop first
};

class Evaluation {
 public:
  struct Number {
    bool known = false;
    uint64_t bits = 0;
    int64_t exact = 0;  // had 32-bit sums and products not wrapped
  };

  Evaluation(const Values& values, const Loops& loops, const Event& access, const std::array<uint32_t, 3>& block_size);

  // Whether the thread may make the access there. A condition that the facts leave open may go either way.
  bool reaches(const Point& point);
  // The same, if each bound such as min(length[i], 100) is as great as it can be.
  bool reaches_within_caps(const Point& point);
  // The address at a point, with samples for the pointers.
  std::optional<uint64_t> address_at(const Point& point);
  // At the point last given.
  const Number& operator[](NodeId id) const { return numbers_[id]; }

  std::vector<uint32_t> around;  // the loops' headers, outermost first
  size_t steps = 0;

 private:
  void select_code();
  void run(const Point& point);
  bool is_open(const Edge& edge) const;
  bool goes_round(size_t depth, Point point);
  Number compute(NodeId id, const Point& point) const;
  Number at_cap(NodeId id) const;
  Number leaf(NodeId id, const Point& point) const;
  Number merge(NodeId phi, const Point& point) const;
  Number step_of(NodeId phi, NodeId next, int depth = 0) const;

  const Values& values_;
  const Kernel& kernel_;
  const Graph& graph_;
  const Loops& loops_;
  const Event& access_;
  std::array<uint32_t, 3> block_size_;
  std::map<uint32_t, std::vector<NodeId>> code_;  // by block
  std::vector<Number> numbers_;
  std::vector<bool> reached_;
  bool sampling_ = false, capping_ = false;
};

}  // namespace plumb::check
