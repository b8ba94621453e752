#if __has_include(<cuda.h>)
#include "plumb/tile/tensor_map.hpp"

#include <gtest/gtest.h>

namespace plumb::detail {
namespace {

bool is_large(cuuint64_t columns, cuuint64_t rows, cuuint64_t pitch) {
  return starts_with_128_kib({.rank = 2, .element_bytes = 2, .extents = {columns, rows}, .strides = {2, pitch}});
}

TEST(TensorMap, IsLargeOnlyIfItsFirst128KiBHaveNoGap) {
  EXPECT_TRUE(is_large(64, 1024, 128));
  EXPECT_FALSE(is_large(64, 1023, 128));
  EXPECT_FALSE(is_large(64, 4096, 256));
  EXPECT_TRUE(is_large(65536, 2, 1 << 20));
  EXPECT_FALSE(is_large(65528, 1, 1 << 20));
}

}  // namespace
}  // namespace plumb::detail
#endif
