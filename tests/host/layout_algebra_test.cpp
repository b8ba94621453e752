// Each operation against its pointwise definition, on seeded random layouts.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "plumb/layout/notation.hpp"
#include "plumb/layout/tiling.hpp"

namespace plumb {

inline void PrintTo(const Layout& layout, std::ostream* out) { *out << to_string(layout); }

namespace {

using Offsets = std::vector<std::int64_t>;
constexpr int kTrials = 400;

// Results printed in CuTe's documentation, here computed by the compiler.
static_assert(coalesce("(2,(1,6)):(1,(6,2))"_layout) == "12:1"_layout);
static_assert(composition("(6,2):(8,2)"_layout, "(4,3):(3,1)"_layout) == "((2,2),3):((24,2),8)"_layout);
static_assert(composition("(10,2):(16,4)"_layout, "(5,4):(1,5)"_layout) == "(5,(2,2)):(16,(80,4))"_layout);
static_assert(composition("(12,(4,8)):(59,(13,1))"_layout, {Layout(3, 4), Layout(8, 2)}) ==
              "(3,(2,4)):(236,(26,1))"_layout);
static_assert(complement("(2,2):(1,6)"_layout, 24) == "(3,2):(2,12)"_layout);
static_assert(logical_divide("(4,2,3):(2,1,8)"_layout, Layout(4, 2)) == "((2,2),(2,3)):((4,1),(2,8))"_layout);
static_assert(logical_product("(2,2):(4,1)"_layout, Layout(6, 1)) == "((2,2),(2,3)):((4,1),(2,8))"_layout);
static_assert(blocked_product("(2,5):(5,1)"_layout, "(3,4):(1,3)"_layout) == "((2,3),(5,4)):((5,10),(1,30))"_layout);
static_assert(raked_product("(2,5):(5,1)"_layout, "(3,4):(1,3)"_layout) == "((3,2),(4,5)):((10,5),(30,1))"_layout);

constexpr Layout kNested({4, {2, 3}}, {1, {4, 8}});
static_assert(kNested == "(_4, (_2,3)) :\n(_1,(4,8))"_layout);
static_assert(offset<kNested>(23) == 23 && offset<kNested>(1, 5) == 21 && kNested(1, 5) == 21);
static_assert(slice({2, {kAll, 1}}, kNested) == "(2):(4)"_layout);
static_assert(offset<composition(Swizzle{3, 3, 3}, row_major({8, 64}))>(1, 0) == 72);
static_assert(std::is_same_v<decltype(Swizzle{3, 4, 3}(std::uint16_t{1})), std::uint16_t>);

class LayoutAlgebra : public testing::Test {
 protected:
  int pick(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  IntTuple shape(int depth = 2, int max_extent = 4) {
    if (depth == 0 || pick(0, 3) == 0) return pick(1, max_extent);
    IntTuple result;
    for (int modes = pick(1, depth + 1); modes > 0 && size(result) < 32; --modes) {
      result.append(shape(depth - 1, max_extent));
    }
    return result;
  }

  Layout arbitrary(int min_stride = 0, int max_stride = 12) {
    const IntTuple extents = shape();
    IntTuple strides = extents;
    for (int i = 0; i < strides.leaves; ++i) strides.leaf[i] = pick(min_stride, max_stride);
    return {extents, strides};
  }

  /// One-to-one, with its leaves in a random order and gaps of up to `max_gap` times between them.
  Layout injective(const IntTuple& extents, int max_gap) {
    std::vector<int> order(extents.leaves);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    IntTuple strides = extents;
    std::int64_t step = 1;
    for (const int i : order) {
      strides.leaf[i] = step * pick(1, max_gap);
      step = strides.leaf[i] * extents.leaf[i];
    }
    return {extents, strides};
  }

 private:
  std::mt19937 random_{2024};
};

// Shares nothing with Layout::operator().
std::int64_t evaluate(const Layout& layout, std::int64_t index) {
  if (layout.shape.is_integer()) return index * layout.stride.leaf[0];
  std::int64_t sum = 0;
  for (int mode = 0; mode < layout.rank(); ++mode) {
    sum += evaluate(layout[mode], mode + 1 == layout.rank() ? index : index % layout[mode].size());
    index /= layout[mode].size();
  }
  return sum;
}

Offsets offsets(const Layout& layout) {
  Offsets all(layout.size());
  for (std::int64_t i = 0; i < layout.size(); ++i) all[i] = layout(i);
  return all;
}

bool distinct(const Offsets& all) { return std::set(all.begin(), all.end()).size() == all.size(); }

/// Whether some layout yields `all`, by trying every first extent.
bool is_layout(const Offsets& all) {
  for (std::size_t extent = 2; extent <= all.size(); ++extent) {
    bool fits = all.size() % extent == 0;
    Offsets rest;
    for (std::size_t i = 0; fits && i < all.size(); ++i) {
      fits = all[i] == all[i - i % extent] + static_cast<std::int64_t>(i % extent) * all[1];
      if (i % extent == 0) rest.push_back(all[i]);
    }
    if (fits && is_layout(rest)) return true;
  }
  return all.size() == 1;
}

bool composable(const Layout& a, const Layout& b) {
  for (int leaf = 0; leaf < b.shape.leaves; ++leaf) {
    Offsets along;
    for (std::int64_t i = 0; i < b.shape.leaf[leaf]; ++i) along.push_back(a(i * b.stride.leaf[leaf]));
    if (!is_layout(along)) return false;
  }
  for (std::int64_t i = 0; i < b.size(); ++i) {
    const IntTuple coordinate = idx2crd(i, b.shape);
    std::int64_t sum = 0;
    for (int leaf = 0; leaf < b.shape.leaves; ++leaf) sum += a(coordinate.leaf[leaf] * b.stride.leaf[leaf]);
    if (sum != a(b(i))) return false;
  }
  return true;
}

template <class Operation>
std::optional<Layout> attempt(Operation operation) {
  try {
    return operation();
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <class Operation>
std::string refusal(Operation operation) {
  try {
    operation();
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST_F(LayoutAlgebra, EveryKindOfCoordinateGivesTheSameOffset) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = arbitrary(-6);
    const Layout pair = make_layout(layout, arbitrary());
    const Offsets all = offsets(layout);
    ASSERT_EQ(layout.cosize(), std::ranges::max(all) - std::ranges::min(all) + 1) << to_string(layout);
    for (std::int64_t i = 0; i < layout.size(); ++i) {
      const std::int64_t j = i % pair[1].size();
      ASSERT_EQ(layout(i), evaluate(layout, i)) << to_string(layout);
      ASSERT_EQ(layout(i), crd2idx(idx2crd(i, layout.shape), layout)) << to_string(layout);
      ASSERT_EQ(pair(i, j), evaluate(pair, i + j * layout.size())) << to_string(pair);
    }
  }
}

TEST_F(LayoutAlgebra, PrintingThenReadingChangesNothing) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = arbitrary(-6);
    const std::string text = to_string(layout);
    ASSERT_EQ(operator""_layout(text.data(), text.size()), layout);
  }
}

TEST_F(LayoutAlgebra, ASliceAndItsOffsetGiveTheOriginal) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = make_layout(arbitrary(), Layout(3, 5), arbitrary());
    const int fixed = pick(0, 2);
    const auto [kept, start] = slice_and_offset({kAll, fixed, kAll}, layout);
    const SwizzledLayout swizzled = composition(Swizzle{2, 1, 2}, layout);
    const int i = pick(0, static_cast<int>(layout[0].size()) - 1);
    const int k = pick(0, static_cast<int>(layout[2].size()) - 1);
    ASSERT_EQ(start + kept(i, k), layout(i, fixed, k)) << to_string(layout);
    ASSERT_EQ(slice({kAll, fixed, kAll}, swizzled)(i, k), swizzled(i, fixed, k)) << to_string(layout);
  }
}

TEST_F(LayoutAlgebra, RegroupingKeepsTheFunctionAndCoalescingIsMinimal) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = trial % 2 == 0 ? arbitrary(-4, 4) : injective(shape(), 1);
    const Layout merged = coalesce(layout);
    for (const Layout& same : {merged, flatten(layout), group(layout, 0, 1), coalesce(layout, {1})}) {
      ASSERT_EQ(offsets(same), offsets(layout)) << to_string(layout);
    }
    for (int i = 1; i < merged.shape.leaves; ++i) {
      ASSERT_NE(merged.stride.leaf[i], merged.shape.leaf[i - 1] * merged.stride.leaf[i - 1]) << to_string(layout);
      ASSERT_GT(merged.shape.leaf[i], 1);
    }
    const Offsets all = offsets(layout);
    const Offsets filtered = offsets(filter(layout));
    ASSERT_EQ(std::set(all.begin(), all.end()), std::set(filtered.begin(), filtered.end()));
  }
}

TEST_F(LayoutAlgebra, CompositionIsAnsweredExactlyWhenALayoutExpressesIt) {
  int answered = 0;
  for (int trial = 0; trial < 20 * kTrials; ++trial) {
    const Layout a = arbitrary(trial % 2 == 0 ? -1 : 0, trial % 2 == 0 ? 2 : 20);
    const Layout b = trial % 3 == 0 ? Layout(pick(1, 16), pick(0, 9)) : arbitrary(0, 8);
    const std::optional<Layout> result = attempt([&] { return composition(a, b); });
    ASSERT_EQ(result.has_value(), composable(a, b)) << to_string(a) << " after " << to_string(b);
    if (!result) continue;
    ++answered;
    ASSERT_EQ(result->size(), b.size());
    for (std::int64_t i = 0; i < b.size(); ++i) ASSERT_EQ((*result)(i), evaluate(a, b(i))) << to_string(a);
    for (int i = 0; !b.shape.is_integer() && i < b.rank(); ++i) ASSERT_EQ((*result)[i].size(), b[i].size());
  }
  EXPECT_GT(answered, 4 * kTrials);
  EXPECT_LT(answered, 18 * kTrials);
}

TEST_F(LayoutAlgebra, CompositionsTooLargeToTryAreStillRight) {
  int answered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout a = injective({1 << pick(1, 6), 3 << pick(1, 6), 1 << pick(4, 6)}, 2);
    const Layout b = injective({1 << pick(5, 6), pick(2, 3) << 3, 4}, 2);
    const std::optional<Layout> result = attempt([&] { return composition(a, b); });
    ASSERT_EQ(result.has_value(), composable(a, b)) << to_string(a) << " after " << to_string(b);
    answered += result ? 1 : 0;
    for (std::int64_t i = 0; result && i < b.size(); ++i) ASSERT_EQ((*result)(i), a(b(i)));
  }
  EXPECT_GT(answered, kTrials / 10);
}

// NVIDIA/cutlass#3177 and its kin: CuTe answers these two, wrongly.
TEST_F(LayoutAlgebra, CompositionsThatAreNoLayoutAreRefusedWithTheReason) {
  EXPECT_NE(refusal([] { composition("(4,6,8):(2,3,5)"_layout, "6:3"_layout); }).find("evenly"), std::string::npos);
  EXPECT_NE(refusal([] { composition("(6,2):(1,7)"_layout, "(3,2):(2,3)"_layout); }).find("across a mode boundary"),
            std::string::npos);
}

TEST_F(LayoutAlgebra, AComplementRisesAndFillsTheSpanWithoutOverlap) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout layout = injective(shape(), 2);
    const int span = pick(1, 300);
    const Layout rest = complement(layout, span);
    ASSERT_TRUE(std::ranges::is_sorted(offsets(rest))) << to_string(layout);
    Offsets all = offsets(make_layout(layout, rest));
    std::ranges::sort(all);
    ASSERT_GE(all.size(), span);
    ASSERT_EQ(all, offsets(Layout(all.size(), 1))) << to_string(layout);
  }
  EXPECT_THROW(complement("(4,4):(1,2)"_layout), Error);
}

TEST_F(LayoutAlgebra, InversesUndoTheLayout) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout any = arbitrary(-2, 6);
    const Layout right = right_inverse(any);
    for (std::int64_t i = 0; i < right.size(); ++i) ASSERT_EQ(any(right(i)), i) << to_string(any);
    const std::optional<Layout> partial = attempt([&] { return left_inverse(any); });
    for (std::int64_t i = 0; partial && i < any.size(); ++i) ASSERT_EQ(any((*partial)(any(i))), any(i));

    const Layout compact = injective(shape(), 1);
    ASSERT_EQ(right_inverse(compact).size(), compact.size());
    const Layout gapped = injective(shape(), 3);
    const Layout left = left_inverse(gapped);
    for (std::int64_t i = 0; i < gapped.size(); ++i) ASSERT_EQ(left(gapped(i)), i) << to_string(gapped);
  }
  EXPECT_EQ(left_inverse("(4,3):(1,6)"_layout), "(6,3):(1,4)"_layout);
}

TEST_F(LayoutAlgebra, DividesCutEachModeIntoTiles) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const int rows = pick(1, 4);
    const int cols = pick(1, 4);
    const int step = pick(1, 2);
    const Layout layout = injective({pick(1, 12), cols * step * pick(1, 3), 2}, 2);
    const Tiler tiler = {rows, Layout(cols, step)};
    const Layout logical = logical_divide(layout, tiler);
    const Layout zipped = zipped_divide(layout, tiler);
    const Layout flat = flat_divide(layout, tiler);
    ASSERT_EQ(flat.rank(), 5);
    ASSERT_EQ(flat[2].size(), (layout[0].size() + rows - 1) / rows);
    ASSERT_EQ(tiled_divide(layout, tiler), group(flat, 0, 2));
    ASSERT_EQ(zipped, group(group(flat, 0, 2), 1, 4));
    for (int row = 0; row < layout[0].size(); ++row) {
      for (int col = 0; col < layout[1].size(); ++col) {
        const int inner = col / step % cols;
        const int outer = col % step + col / (step * cols) * step;
        ASSERT_EQ(flat(row % rows, inner, row / rows, outer, 1), layout(row, col, 1)) << to_string(layout);
        ASSERT_EQ(logical(row, inner + outer * cols, 1), layout(row, col, 1)) << to_string(layout);
      }
    }
  }
}

TEST_F(LayoutAlgebra, ProductsPlaceDisjointCopies) {
  int answered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout block = trial % 2 == 0 ? injective(shape(), 2) : arbitrary(1);
    const Layout grid = injective(shape(1), 2);
    const std::optional<Layout> product = attempt([&] { return logical_product(block, grid); });
    if (!product) continue;
    ++answered;
    ASSERT_EQ((*product)[0], block);
    ASSERT_TRUE(distinct(offsets(*product))) << to_string(block) << " by " << to_string(grid);
    const Layout starts = complement(block, 100000);
    for (std::int64_t i = 0; i < grid.size(); ++i) ASSERT_EQ((*product)[1](i), starts(grid(i)));
  }
  EXPECT_GT(answered, kTrials / 4);
}

TEST_F(LayoutAlgebra, BlockedRakedAndByModeProductsArrangeTheCopies) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const int rows = pick(1, 4);
    const int cols = pick(1, 4);
    const Layout block = injective({rows, cols}, 1);
    const Layout grid = injective({2, 3}, 1);
    const Layout blocked = blocked_product(block, grid);
    const Layout raked = raked_product(block, grid);
    for (int row = 0; row < 2 * rows; ++row) {
      for (int col = 0; col < 3 * cols; ++col) {
        ASSERT_EQ(blocked(row, col), block(row % rows, col % cols) + rows * cols * grid(row / rows, col / cols));
        ASSERT_EQ(raked(row, col), block(row / 2, col / 3) + rows * cols * grid(row % 2, col % 3));
      }
    }
    ASSERT_EQ(tile_to_shape(block, {2 * rows, 3 * cols}), blocked_product(block, column_major({2, 3})));
    const Layout down = logical_product(block[0], 2);
    const Layout across = logical_product(block[1], 2);
    const Layout flat = make_layout(down[0], across[0], down[1], across[1]);
    ASSERT_EQ(logical_product(block, {2, 2}), make_layout(down, across));
    ASSERT_EQ(flat_product(block, {2, 2}), flat);
    ASSERT_EQ(tiled_product(block, {2, 2}), group(flat, 0, 2));
    ASSERT_EQ(zipped_product(block, {2, 2}), group(group(flat, 0, 2), 1, 3));
  }
}

TEST_F(LayoutAlgebra, ASwizzleFlipsEachBitByItsPartner) {
  for (int trial = 0; trial < kTrials; ++trial) {
    const int bits = pick(0, 3);
    const int distance = bits + pick(0, 2);
    const Swizzle swizzle{bits, pick(0, 4), trial % 2 == 0 ? distance : -distance};
    const int offset = pick(0, 1 << 14);
    int expected = offset;
    for (int low = swizzle.base; low < swizzle.base + bits; ++low) {
      const int from = swizzle.shift > 0 ? low + distance : low;
      const int to = swizzle.shift > 0 ? low : low + distance;
      expected ^= ((offset >> from) & 1) << to;
    }
    ASSERT_EQ(swizzle(offset), expected);
    ASSERT_EQ(swizzle(expected), offset);
  }
}

TEST_F(LayoutAlgebra, MalformedAndOversizedLayoutsAreRefused) {
  EXPECT_THROW(Layout({4, 2}, {1, {4, 8}}), Error);
  EXPECT_THROW(Layout({4, 0}, {1, 4}), Error);
  EXPECT_THROW(Layout({kMaxLayoutSize, 2}, {0, 0}), Error);
  EXPECT_THROW(Layout(3, kMaxLayoutSize), Error);
  EXPECT_THROW(composition(Layout(2, kMaxLayoutSize / 2), Layout(2, 1 << 20)), Error);
  EXPECT_THROW(kNested(1, 2, 3), Error);
  EXPECT_THROW(crd2idx({4, 0}, kNested), Error);
  EXPECT_THROW(logical_divide(kNested, {2, 2, 2}), Error);
  EXPECT_THROW(composition(Swizzle{3, 0, 2}, kNested), Error);
}

}  // namespace
}  // namespace plumb
