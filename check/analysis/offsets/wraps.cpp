#include "analysis/offsets/wraps.hpp"

namespace plumb::check {
namespace {

constexpr size_t kStepsPerKernel = 4'000'000, kStepsPerInstruction = 2000;
constexpr uint32_t kLargestIndex = INT32_MAX, kLargestRow = 65534;

// The greatest number up to `high` for which the predicate holds, given that it does for `low`.
template <class Predicate>
uint32_t bisect(uint32_t low, uint32_t high, Predicate holds) {
  while (low < high) {
    const uint32_t middle = high - (high - low) / 2;
    holds(middle) ? low = middle : high = middle - 1;
  }
  return low;
}

// Doubling first finds where a guard first fails, before its own operands wrap and pass it again.
template <class Predicate>
uint32_t greatest(uint32_t limit, Predicate holds) {
  for (uint32_t low = 0;;) {
    const uint32_t next = std::min(2 * low + 1, limit);
    if (next == low) return low;
    if (!holds(next)) return bisect(low, next - 1, holds);
    low = next;
  }
}

// One of a point's numbers.
struct Index {
  uint32_t* value;
  uint32_t limit;
  bool stated;  // otherwise a guard must bound it
};

}  // namespace

Wraps::Wraps(const Values& values)
    : values_(values),
      loops_(values.kernel.flow),
      budget_(kStepsPerKernel + kStepsPerInstruction * values.kernel.flow.instruction_count) {
  const BlockShape& shape = values.kernel.block_shape;
  const bool has_rows = values.kernel.graph.reads(kThreadY);
  const uint32_t threads = shape.bounded ? shape.max_threads : 256, row = has_rows ? std::min(threads, 32U) : threads;
  block_size = shape.size[0] ? shape.size : std::array{row, threads / row, 1U};
  threads_tried_ = shape.size[0] || (shape.bounded && !has_rows) ? block_size : std::array{std::min(row, 32U), 1U, 1U};
}

std::optional<Wrap> Wraps::find(const Event& access, const Widening& widening) {
  if (budget_ == 0) return std::nullopt;
  values_.kernel.deadline.check();
  Evaluation evaluation(values_, loops_, access, block_size);
  Point point{.trips = std::vector<uint32_t>(evaluation.around.size())};
  const Evaluation::Number& offset = evaluation[widening.value];
  const auto reaches = [&] { return evaluation.reaches(point) && offset.known; };
  const auto wraps = [&] {
    evaluation.reaches(point);
    return offset.known &&
           (offset.exact >= int64_t{1} << widening.limit_bits() || (widening.is_signed && offset.exact < INT32_MIN));
  };
  const auto witness = [&] {
    return evaluation.reaches_within_caps(point) && wraps() && reaches()
               ? std::optional(Wrap{point, offset.exact, static_cast<uint32_t>(offset.bits)})
               : std::nullopt;
  };

  const auto search = [&]() -> std::optional<Wrap> {
    if (!reaches()) return std::nullopt;
    if (wraps()) return widening.certain ? witness() : std::nullopt;
    const std::array<uint32_t, 3>& grid = values_.kernel.launch.grid;
    std::vector<Index> indices;
    for (size_t axis = 3; axis-- > 0;)
      indices.push_back({&point.block[axis],
                         grid[0] ? grid[axis] - 1
                         : axis  ? kLargestRow
                                 : kLargestIndex,
                         grid[0] != 0});
    for (uint32_t& trip : point.trips) indices.push_back({&trip, kLargestIndex, false});
    for (size_t axis = 3; axis-- > 0;) indices.push_back({&point.thread[axis], threads_tried_[axis] - 1, true});
    for (const Index& index : indices) {
      const auto with = [&](auto test) {
        return [&, test](uint32_t value) {
          *index.value = value;
          return test();
        };
      };
      const uint32_t most = greatest(index.stated ? index.limit : kLargestIndex, with(reaches));
      *index.value = most == kLargestIndex && !index.stated ? 0 : std::min(most, index.limit);
      if (!wraps()) continue;
      // The first wrap is the witness. Where it may be a low word's, the address must fall there.
      const uint32_t last_right = bisect(0, *index.value - 1, with([&] { return !wraps(); }));
      if (!with(reaches)(last_right)) return std::nullopt;
      const std::optional<uint64_t> before = evaluation.address_at(point);
      ++*index.value;
      const std::optional<uint64_t> after = evaluation.address_at(point);
      const bool falls = before && after && static_cast<int64_t>(*after - *before) < INT32_MIN;
      return widening.certain || falls ? witness() : std::nullopt;
    }
    return std::nullopt;
  };
  std::optional<Wrap> wrap = search();
  budget_ -= std::min(budget_, evaluation.steps);
  return wrap;
}

}  // namespace plumb::check
