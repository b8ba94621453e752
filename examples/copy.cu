// Checks copy.cuh at every pitch from 120 to 136 and every offset from 0 to 7.
#include "copy.cuh"
#include "example.cuh"

namespace {

// Each array ends with its matrix, so compute-sanitizer sees any overrun, and the padding must keep its values.
template <class T>
void check(int cols, int pitch, int from_offset, int to_offset) {
  constexpr int kRows = 37;
  const int span = (kRows - 1) * pitch + cols;
  const auto source = example::integers<T>(from_offset + span, 1, 30000);
  std::vector<T> expected(to_offset + span, T{0});
  const example::DeviceArray from(source);
  const example::DeviceArray to(expected);

  example::copy::copy_matrix(from.data() + from_offset, pitch, to.data() + to_offset, pitch, kRows, cols);

  for (int i = 0; i < span; ++i) {
    if (i % pitch < cols) expected[to_offset + i] = source[from_offset + i];
  }
  example::expect_equal(to.read(), expected,
                        "pitch " + std::to_string(pitch) + ", offset " + std::to_string(from_offset));
}

void check_all() {
  for (int pitch = 120; pitch <= 136; ++pitch) {
    for (int offset = 0; offset < 8; ++offset) {
      check<float>(pitch, pitch, offset, offset);
      check<float>(pitch - 3, pitch, offset, 0);
      check<short>(pitch, pitch, offset, offset);
      check<short>(pitch - 3, pitch, 0, offset);
    }
  }
}

}  // namespace

int main() { return example::run(example::Needs::sm_80_or_later, check_all); }
