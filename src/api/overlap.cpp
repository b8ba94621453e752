#include "api/overlap.hpp"

#include <algorithm>

namespace plumb::detail {
namespace {

/// The set of all sums of count[i] * step[i], where count[i] is 0 to last[i].
class Sums {
 public:
  void add(std::int64_t step, std::int64_t last) {
    if (step == 0 || last == 0) return;
    int at = size_++;
    for (; at > 0 && terms_[at - 1].step > step; --at) terms_[at] = terms_[at - 1];
    terms_[at] = {step, last};
  }

  Overlap contain(std::int64_t target) {
    merge_terms();
    for (int i = 0; i < size_; ++i) reach_[i + 1] = reach_[i] + terms_[i].step * terms_[i].last;
    if (target < 0 || target > reach_[size_]) return Overlap::no;
    return search(size_, target);
  }

 private:
  struct Term {
    std::int64_t step, last;
  };
  static constexpr int kMaxTerms = 7;

  // A coarse term whose gaps a finer one fills only lengthens the finer one. Views of one array mostly collapse so.
  void merge_terms() {
    int kept = 0;
    for (int i = 0; i < size_; ++i) {
      const Term coarse = terms_[i];
      const auto fills_gaps = [&](const Term& fine) {
        return coarse.step % fine.step == 0 && coarse.step / fine.step <= fine.last + 1;
      };
      const auto end = terms_.begin() + kept;
      if (const auto fine = std::find_if(terms_.begin(), end, fills_gaps); fine != end) {
        fine->last += coarse.step / fine->step * coarse.last;
      } else {
        terms_[kept++] = coarse;
      }
    }
    size_ = kept;
  }

  // Tries each count of the coarsest term that leaves a remainder within the finer terms' reach.
  Overlap search(int terms, std::int64_t target) {
    if (terms == 0) return Overlap::yes;
    const auto [step, last] = terms_[terms - 1];
    const std::int64_t excess = std::max<std::int64_t>(target - reach_[terms - 1], 0);
    const std::int64_t most = std::min(last, target / step);
    for (std::int64_t count = (excess + step - 1) / step; count <= most; ++count) {
      if (--budget_ < 0) return Overlap::undecided;
      if (const Overlap found = search(terms - 1, target - count * step); found != Overlap::no) return found;
    }
    return Overlap::no;
  }

  std::array<Term, kMaxTerms> terms_{};  // By rising step.
  std::array<std::int64_t, kMaxTerms + 1> reach_{};
  int size_ = 0;
  int budget_ = 1 << 22;
};

}  // namespace

Overlap overlap(const Footprint& first, const Footprint& second) {
  if (first.element_bytes == 0 || second.element_bytes == 0) return Overlap::no;
  const std::uintptr_t first_highest = first.lowest + first.span() - 1;
  const std::uintptr_t second_highest = second.lowest + second.span() - 1;
  if (first_highest < second.lowest || second_highest < first.lowest) return Overlap::no;

  // Walking up from the bottom of one view and down from the top of the other, can the two meet?
  Sums walks;
  walks.add(1, first.element_bytes + second.element_bytes - 2);
  for (int i = 0; i < 3; ++i) {
    walks.add(first.step[i], first.last[i]);
    walks.add(second.step[i], second.last[i]);
  }
  return walks.contain(static_cast<std::int64_t>(second_highest - first.lowest));
}

Overlap self_overlap(const Footprint& view) {
  if (view.element_bytes == 0) return Overlap::no;
  // Two indices first differ in dimension i, by 1 to last[i]. Can the later dimensions, going either way, undo that?
  for (int i = 0; i < 3; ++i) {
    if (view.last[i] == 0) continue;
    std::int64_t target = -view.step[i];
    for (int j = i + 1; j < 3; ++j) target += view.step[j] * view.last[j];
    if (target < 0) continue;
    Sums moves;
    moves.add(view.step[i], view.last[i] - 1);
    for (int j = i + 1; j < 3; ++j) moves.add(view.step[j], 2 * view.last[j]);
    if (const Overlap found = moves.contain(target); found != Overlap::no) return found;
  }
  return Overlap::no;
}

}  // namespace plumb::detail
