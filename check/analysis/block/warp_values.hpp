// The values of one warp's lanes in a run of a block.
#pragma once

#include <deque>

#include "analysis/block/program.hpp"

namespace plumb::check {

inline constexpr uint32_t kLanes = 32;
// Where a run puts shared memory among generic addresses: in PTX, and in the high word of SASS.
inline constexpr uint64_t kSharedWindow = uint64_t{1} << 40, kWindowWord = 0x7f000000;
inline constexpr uint32_t kFirstSharedByte = 1024;

// One launch: the first block's shape, and samples for the values that no fact fixes.
struct Trial {
  std::array<uint32_t, 3> shape{};
  uint32_t size = 0, flag = 0;

  uint32_t threads() const { return shape[0] * shape[1] * shape[2]; }
  std::array<uint32_t, 3> index_of(uint32_t thread) const {
    return {thread % shape[0], thread / shape[0] % shape[1], thread / shape[0] / shape[1]};
  }
};

// The value that the trial gives an argument or a sampled load.
uint64_t sample_of(const Program& program, const Trial& trial, NodeId id);

class WarpValues {
 public:
  struct Value {
    uint64_t operator[](uint32_t lane) const { return same ? common : lanes[lane]; }

    uint32_t known = 0;  // a bit for each lane
    bool same = true;
    uint64_t common = 0;
    uint64_t* lanes = nullptr;  // made when they first differ
  };

  WarpValues(const Program& program, const Trial& trial, uint32_t warp);

  const Value& operator[](NodeId id) const { return values_[program_.slots[id]]; }
  // Those of the lanes in which the predicate is known to have that value.
  uint32_t where(NodeId predicate, bool value, uint32_t lanes) const;

  // Each of these changes only the `active` lanes.
  void compute(uint32_t block, uint32_t active);
  void cross(const Edge& edge, uint32_t active);
  void forget(std::span<const NodeId> nodes, uint32_t active);

 private:
  using Lanes = std::array<uint64_t, kLanes>;

  void evaluate(NodeId id, uint32_t active);
  void calculate(NodeId id, uint32_t active);
  void set_symbol(NodeId id, uint32_t active);
  void exchange(NodeId id, uint32_t active);
  void set(NodeId id, uint32_t active, uint32_t known, uint64_t common);
  void set(NodeId id, uint32_t active, uint32_t known, const Lanes& lanes);

  const Program& program_;
  const Graph& graph_;
  const Trial& trial_;
  uint32_t first_thread_;
  std::vector<Value> values_;
  std::deque<Lanes> storage_;
  std::vector<std::pair<Value, Lanes>> incoming_;
};

}  // namespace plumb::check
