// The cost model of unquantised groups that are no list. The host does not see the groups' sizes, so it assumes that
// they vary as a router's do.
#pragma once

#include <cstdint>

#include "plan/target.hpp"

namespace plumb::detail {

struct GroupWay {
  int kernel = kNoKernel;
  int widest = 0;  ///< The most columns that a tile of Hopper's kernel gets.
  int splits = 1;
  double microseconds = 0;
};

/// Each estimate is of all that the plan launches.
class GroupCosts {
 public:
  GroupCosts(const Problem& problem, const Target& target);

  [[nodiscard]] double hopper_time(const KernelRow& row, int widest, int splits) const;
  [[nodiscard]] double light_time(const KernelRow& row, int splits) const;

  [[nodiscard]] GroupWay fastest_tile(int splits) const;
  [[nodiscard]] GroupWay fastest_on_hopper(bool may_split) const;
  [[nodiscard]] GroupWay fastest_on_light(int kernel, bool may_split) const;

 private:
  struct Input {
    bool turned;  ///< It is not contiguous along K.
    bool aligned, in_words;
    double bytes;
  };

  template <class Visit>
  void for_each_tile(const Visit& visit) const;
  template <class Time>
  GroupWay fastest_split(GroupWay way, bool may_split, double waves, const Time& time) const;

  [[nodiscard]] double tiles_along_rows(double extent, int tile) const;
  [[nodiscard]] double hopper_tiles(int widest, int splits) const;
  [[nodiscard]] double light_tiles(const KernelRow& row) const;
  [[nodiscard]] bool turns_output(int splits) const { return splits_k_ && odd_output_ && splits == 1; }
  [[nodiscard]] double memory_time(double input_share, double output_share) const;
  [[nodiscard]] double reduce_time(int splits) const;

  const CostModel& costs_;
  Reads reads_;
  bool splits_k_, has_tail_;
  bool odd_output_;      ///< It is written one element at a time.
  bool aligned_output_;  ///< It has 16 bits, in aligned lines.
  double sms_, memory_peak_;
  double count_, empty_groups_;
  double skew_;                 ///< The largest group over the mean.
  double rows_, cols_, depth_;  ///< Of the mean group. The weights have the columns.
  double outputs_, output_bytes_;
  Input activations_, weights_;
};

/// Whether the groups' weights have so few tiles, and an odd number, that pairs of blocks are slower than single ones.
bool leaves_pairs_unfilled(const Problem& problem);

}  // namespace plumb::detail
