// Searches for a thread that the facts and the guards allow, and whose widened offset has wrapped.
#pragma once

#include "analysis/offsets/evaluation.hpp"
#include "analysis/offsets/widenings.hpp"

namespace plumb::check {

struct Wrap {
  Point point;
  int64_t exact;
  uint32_t bits;
};

class Wraps {
 public:
  explicit Wraps(const Values& values);

  // An index that nothing bounds is left at 0: any product of it can wrap, and that is only a contract.
  std::optional<Wrap> find(const Event& access, const Widening& widening);

  std::array<uint32_t, 3> block_size;  // a guess, unless it is stated or declared

 private:
  const Values& values_;
  Loops loops_;
  std::array<uint32_t, 3> threads_tried_;
  size_t budget_;
};

}  // namespace plumb::check
