#include "workspace_size.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace plumb::detail::python {
namespace {

static_assert(sizeof(plumb_matmul_args) == 816 && sizeof(plumb_groups) == 72, "Question must take in every new field");

/// All that a size depends on. Of an address, that is its alignment.
class Question {
 public:
  // NOLINTNEXTLINE(*-member-init): only the first `size_` words are read.
  Question(const plumb_matmul_args& args, const plumb_groups* groups) {
    add(args.device, args.activation, args.pdl, args.batch_invariant, args.sm_limit, args.tf32);
    for (const plumb_scalar& x : {args.alpha, args.beta}) add(std::bit_cast<int>(x.value), x.dtype, alignment(x.data));
    for (const plumb_matrix* x : {&args.a, &args.b, &args.d, &args.c, &args.bias}) add_matrix(*x);
    add_scaling(args.a_scaling, args.a_zero_points);
    add_scaling(args.b_scaling, args.b_zero_points);
    const auto& [extents, a, b] = args.batch_walk;
    if (extents[0] != 0) add(extents[0], extents[1], a[0], a[1], a[2], b[0], b[1], b[2]);
    if (groups == nullptr) return;
    add(groups->grouping, groups->index_bytes, groups->count, groups->a_index_bytes, groups->b_index_bytes,
        alignment(groups->data), alignment(groups->status), alignment(groups->scales), alignment(groups->a_offsets),
        alignment(groups->b_offsets));
  }

  [[nodiscard]] std::span<const std::int64_t> words() const { return {words_.data(), size_}; }

 private:
  static std::int64_t alignment(const void* address) {
    return address == nullptr ? -1 : std::bit_cast<std::int64_t>(address) & 255;
  }

  void add(auto... words) {
    std::size_t size = size_;
    ((words_[size++] = words), ...);
    size_ = size;
  }

  void add_matrix(const plumb_matrix& x) {
    add(x.dtype);
    if (x.dtype != PLUMB_NO_DTYPE)
      add(alignment(x.data), x.batch, x.rows, x.cols, x.batch_stride, x.row_stride, x.col_stride);
  }

  void add_scaling(const plumb_scaling& scaling, const plumb_matrix& zero_points) {
    add(scaling.format);
    if (scaling.format == PLUMB_UNQUANTIZED) return;
    add(scaling.layout);
    for (const plumb_matrix* x : {&scaling.scales, &scaling.global_scale, &zero_points}) add_matrix(*x);
  }

  std::array<std::int64_t, 128> words_;
  std::size_t size_ = 0;
};

struct Answer {
  std::vector<std::int64_t> question;
  std::size_t bytes = 0;
};

}  // namespace

plumb_status query_workspace(const plumb_matmul_args& args, std::size_t& bytes, const plumb_groups* groups) {
  constexpr int kSlotBits = 8;
  thread_local std::vector<Answer> answers(1 << kSlotBits);
  const Question question(args, groups);
  const std::span words = question.words();
  std::uint64_t hash = 0;
  for (const std::int64_t word : words) hash = std::rotl(hash, 7) + word;
  Answer& known = answers[hash * 0x9E3779B97F4A7C15 >> (64 - kSlotBits)];
  if (std::ranges::equal(known.question, words)) {
    bytes = known.bytes;
    return PLUMB_OK;
  }
  const plumb_status status = groups == nullptr ? plumb_matmul_workspace_size(&args, &bytes)
                                                : plumb_grouped_mm_workspace_size(&args, groups, &bytes);
  if (status == PLUMB_OK) known = {{words.begin(), words.end()}, bytes};
  return status;
}

}  // namespace plumb::detail::python
