// The toolkit's index arithmetic, and that no type claims more alignment than the addresses have.
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>

#include "plumb/layout/fragment_maps.hpp"
#include "plumb/layout/notation.hpp"
#include "plumb/layout/row_map.hpp"
#include "plumb/tile/dispatch.hpp"
#include "plumb/tile/partition.hpp"
#include "plumb/tile/shared_tile.hpp"

namespace plumb {
namespace {

using detail::WarpGrid;

// The thread/value layouts that CuTe gives for mma.sync's m16n8k16, m16n8k8 and m16n8k32, and for wgmma's sums.
static_assert(WarpGrid{16, 8, 1, 1}.sums() == ThreadMap(16, 8, "((4,8),(2,2)):((32,1),(16,8))"_layout));
static_assert(WarpGrid{16, 8, 1, 1}.a(16, 2) == ThreadMap(16, 16, "((4,8),(2,2,2)):((32,1),(16,8,128))"_layout));
static_assert(WarpGrid{16, 8, 1, 1}.b(16, 2) == ThreadMap(8, 16, "((4,8),(2,2)):((16,1),(8,64))"_layout));
static_assert(WarpGrid{16, 8, 1, 1}.a(8, 1) == ThreadMap(16, 8, "((4,8),(2,2)):((16,1),(8,64))"_layout));
static_assert(WarpGrid{16, 8, 1, 1}.a(32, 4) == ThreadMap(16, 32, "((4,8),(4,2,2)):((64,1),(16,8,256))"_layout));
static_assert(WarpGrid{64, 32, 4, 1}.sums() == ThreadMap(64, 32, "((4,8,4),(2,2,4)):((128,1,16),(64,8,512))"_layout));
static_assert(WarpGrid{64, 48, 2, 1}.sums() == WarpGrid{64, 8, 2, 1}.a(48, 2), "sums can be the next product's A");
static_assert(ThreadMap::raked(row_major({16, 8}), row_major({1, 4})) == ThreadMap::along_rows(16, 32, 128, 4));

// A thread has two rows of each 16, which it shares with the lanes that differ from it in their two lowest bits.
static_assert(row_map(WarpGrid{64, 32, 4, 1}.sums()) == ThreadMap(64, 1, "((4,8,4),2):((0,1,16),8)"_layout));
static_assert(detail::lanes_along_row(WarpGrid{64, 32, 4, 1}.sums()) == 0b11);
static_assert(detail::lanes_along_row(WarpGrid{64, 32, 1, 2}.a(16, 2)) == 0b11, "two warps hold the same rows");
static_assert(detail::lanes_along_row(WarpGrid{64, 32, 2, 2}.sums()) == detail::kRowsLeaveTheWarp);
static_assert(detail::lanes_along_row(ThreadMap::along_rows(32, 3, 96, 1)) == detail::kRowsLeaveTheWarp);
static_assert(detail::lanes_along_row(ThreadMap::along_rows(4, 4, 16, 1)) == detail::kRowsLeaveTheWarp);

template <class T, int Align = 16>
constexpr auto kGlobal = unsafe_assume<T, Space::global, Align>(0x10000 + Align);
template <class T>
constexpr auto kShared = unsafe_assume<T, Space::shared, 1024>(0x400);

template <class Pointer>
std::uint64_t bit_address(Pointer pointer) {
  return 8 * pointer.address() + pointer.template phase<1>() * bits_of<typename Pointer::Element>;
}

/// Every run must be aligned, contiguous and cut where the edge is; and the threads must cover the tile once.
template <ThreadMap Map, class Tile>
int checked_width(const Tile& tile) {
  constexpr int kWidth = access_width<Map, Tile>;
  constexpr int kBits = bits_of<typename Tile::Element>;
  std::set<int> covered;
  int faults = 0;
  for (int thread = 0; thread < Map.threads(); ++thread) {
    const auto part = partition<Map>(tile, thread);
    for (int value = 0; value < part.kValues; ++value) {
      const auto run = part.template at<kWidth>(value / kWidth);
      static_assert(run.kAlignBits >= kWidth * kBits);
      const Coordinate place = part.coordinate(value);
      faults += bit_address(run) % run.kAlignBits != 0;
      faults += bit_address(run) + value % kWidth * kBits != bit_address(tile.at(place.row, place.col));
      faults += (value % kWidth < part.template valid<kWidth>(value / kWidth)) != contains(tile, place);
      covered.insert(place.row * Map.cols + place.col);
    }
  }
  EXPECT_EQ(faults, 0);
  EXPECT_EQ(covered.size(), Map.rows * Map.cols);
  return kWidth;
}

template <class T>
void check_dispatch() {
  constexpr int kMost = 128 / bits_of<T>;
  constexpr ThreadMap kMap = ThreadMap::along_rows(4, 64, 8, kMost);
  for (int pitch = 120; pitch <= 136; ++pitch) {
    for (int offset = 0; offset < 8; ++offset) {
      const int width = dispatch_alignment(
          [&](auto view) {
            EXPECT_EQ(bit_address(view.at(3, 5)), bit_address(kGlobal<T> + (offset + 3 * pitch + 5)));
            return checked_width<kMap>(tile_of<4, 64>(view, 1, 1));
          },
          row_major(kGlobal<T> + offset, 7, pitch - offset, pitch));
      EXPECT_EQ(width, detail::gcd(detail::gcd(pitch, offset), kMost)) << pitch << " " << offset;
    }
  }
}

TEST(Toolkit, DispatchProvesTheWidestLegalAccess) {
  check_dispatch<float>();
  check_dispatch<short>();
  check_dispatch<Nibble>();
}

TEST(Toolkit, DispatchIgnoresStridesThatAreNeverUsed) {
  const auto width = [](auto view, auto... /*others*/) { return decltype(view.at(1, constant<0>))::kAlignBits / 8; };
  EXPECT_EQ(dispatch_alignment(width, row_major(kGlobal<float> + 0, 1, 129, 129)), 16);
  EXPECT_EQ(
      dispatch_alignment(width, row_major(kGlobal<float> + 0, 2, 8, 8), column_major(kGlobal<short> + 0, 3, 3, 4)), 8);
}

TEST(Toolkit, AlignmentSurvivesSlicesAndNoMore) {
  constexpr ThreadMap kQuads = ThreadMap::along_rows(8, 16, 32, 4);
  const View cube{kGlobal<float>, Tuple{3, 20, 30}, Tuple{as_multiple<2>(642).value(), constant<32>, constant<1>}};
  EXPECT_EQ(checked_width<kQuads>(tile_of<8, 16>(slice<0>(cube, constant<2>), 2, 1)), 4);
  EXPECT_EQ(checked_width<kQuads>(tile_of<8, 16>(slice<0>(cube, 1), 2, 1)), 2);
  EXPECT_EQ(checked_width<kQuads>(tile_of<8, 16>(slice<2>(cube, constant<0>))), 1);
  const auto matrix = slice<0>(cube, constant<0>);
  EXPECT_EQ(checked_width<kQuads>(tile_of<8, 16>(subview(matrix, Tuple{1, constant<6>}, Tuple{5, 9}))), 2);
  EXPECT_EQ(checked_width<kQuads.transposed()>(tile_of<16, 8>(transposed(matrix), 1, 2)), 4);
  EXPECT_EQ(checked_width<kQuads>(tile_of<8, 16>(tile_of<16, 32>(matrix, 1, 0), 0, 1)), 4);
  EXPECT_FALSE(contains(tile_of<8, 16>(matrix, 1 << 30, 0), {0, 0}));
}

TEST(Toolkit, SwizzlesAndLayoutsLimitTheWidth) {
  constexpr ThreadMap kEights = ThreadMap::along_rows(16, 32, 32, 8);
  const auto data = kShared<short>;
  EXPECT_EQ(checked_width<kEights>(SharedTile<short, 16, 32>(data)), 8);
  EXPECT_EQ(checked_width<kEights>(transposed(SharedTile<short, 32, 16>(data))), 1);
  EXPECT_EQ(checked_width<kEights>(make_tile<"(16,32):(36,1)"_layout>(data)), 4);
  EXPECT_EQ(checked_width<kEights>(make_tile<"(16,(2,16)):(2,(1,32))"_layout>(data)), 2);
  EXPECT_EQ(checked_width<kEights>(make_tile<"(16,(8,4)):(8,(1,132))"_layout>(data)), 4);
  EXPECT_EQ(checked_width<kEights>(make_tile<composition(Swizzle{2, 2, 3}, row_major({16, 32}))>(data)), 4);
  EXPECT_EQ(checked_width<kEights>(make_tile<SwizzledLayout{{2, 3, 3}, row_major({16, 32}), 2}>(data)), 2);
}

TEST(Toolkit, AModesOffsetFactorDividesItsOffsets) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    const Layout mode({1 + random() % 8, 1 + random() % 6, 1 + random() % 4},
                      {random() % 9, random() % 33, random() % 65});
    const std::int64_t step = 1 + random() % 12;
    const std::int64_t factor = detail::offset_factor(mode, step);
    for (std::int64_t i = 0; i < 2 * mode.size(); i += step) {
      ASSERT_EQ(detail::gcd(mode(i), factor), factor) << to_string(mode) << " every " << step;
    }
  }
}

/// Models ldmatrix as the PTX manual describes it, and compares what each lane would get with the map.
template <ThreadMap Map, class Tile>
void check_matrix_plan(const Tile& tile, bool expect_transposed) {
  constexpr detail::MatrixPlan kPlan = detail::matrix_plan<Map, Tile>();
  static_assert(kPlan.possible);
  EXPECT_EQ(kPlan.transposed, expect_transposed);
  constexpr int kBits = bits_of<typename Tile::Element>;
  constexpr int kPerWord = 32 / kBits;
  for (int thread = 0; thread < Map.threads(); ++thread) {
    const int lane = thread % 32;
    for (int value = 0; value < Map.values(); ++value) {
      const int row = kPlan.transposed ? 2 * (lane % 4) + value % 2 : lane / 4;
      const int along = kPlan.transposed ? lane / 4 : lane % 4 * kPerWord + value % kPerWord;
      const Coordinate start = detail::matrix_row<Map, kPlan.transposed, kBits>(thread - lane + row, value / kPerWord);
      const Coordinate wanted = Coordinates<Map>(thread)[value];
      ASSERT_EQ(bit_address(tile.at(start.row, start.col)) % 128, 0);
      ASSERT_EQ(bit_address(tile.at(start.row, start.col)) + along * kBits,
                bit_address(tile.at(wanted.row, wanted.col)));
    }
  }
}

TEST(Toolkit, MatrixLoadsDeliverWhatTheMapSays) {
  const SharedTile<short, 32, 128> wide(kShared<short>);
  check_matrix_plan<WarpGrid{32, 128, 2, 2}.sums()>(wide, false);
  check_matrix_plan<WarpGrid{32, 128, 2, 2}.b(32, 2)>(transposed(wide), true);
  check_matrix_plan<WarpGrid{128, 32, 4, 1}.sums().transposed()>(wide, true);
  check_matrix_plan<WarpGrid{32, 8, 2, 1}.a(64, 4)>(SharedTile<char, 32, 64>(kShared<char>), false);
  check_matrix_plan<WarpGrid{16, 8, 1, 1}.a(16, 1)>(SharedTile<float, 16, 16>(kShared<float>), false);
}

}  // namespace
}  // namespace plumb
