// mdspan comes with the CUDA toolkit, so a build without one skips this.
#include <gtest/gtest.h>

#if __has_include(<cuda/std/mdspan>)
#include <array>

#include "plumb/tile/mdspan.hpp"

namespace plumb {
namespace {

template <class Span>
auto checked_view(const Span& span) {
  const auto view = from_mdspan(span);
  const auto back = to_mdspan(view);
  EXPECT_TRUE(back.extents() == span.extents());
  for (int i = 0; i < 2 * 3 * 4; ++i) {
    const float* wanted = &span(i / 12, i / 4 % 3, i % 4);
    EXPECT_EQ(raw_pointer(view.at(i / 12, i / 4 % 3, i % 4)), wanted);
    EXPECT_EQ(&back(i / 12, i / 4 % 3, i % 4), wanted);
  }
  return view;
}

TEST(Toolkit, MdspansConvertBothWaysAndKeepTheirStaticExtents) {
  using Extents = cuda::std::extents<int, 2, cuda::std::dynamic_extent, 4>;
  std::array<float, 100> storage{};
  const Extents extents(3);
  const auto right = checked_view(cuda::std::mdspan<const float, Extents>(storage.data(), extents));
  const auto left = checked_view(cuda::std::mdspan<float, Extents, cuda::std::layout_left>(storage.data(), extents));
  const auto strided = checked_view(cuda::std::mdspan<float, Extents, cuda::std::layout_stride>(
      storage.data(), {extents, cuda::std::array{1, 30, 5}}));
  static_assert(factor_of<decltype(stride<0>(right))> == 4 && detail::kIsContiguous<decltype(right), 2>);
  static_assert(factor_of<decltype(stride<2>(left))> == 2 && detail::kIsContiguous<decltype(left), 0>);
  static_assert(factor_of<decltype(stride<1>(strided))> == 1 && !detail::kIsContiguous<decltype(strided), 0>);
}

}  // namespace
}  // namespace plumb
#else
TEST(Toolkit, MdspansConvertBothWaysAndKeepTheirStaticExtents) { GTEST_SKIP() << "no CUDA toolkit"; }
#endif
