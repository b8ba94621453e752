#include <plumb/plumb.hpp>

int main() {
  const float a[] = {1, 2};
  const float b[] = {3, 4};
  float d = 0;
  using plumb::MatrixRef;
  plumb::Matmul(MatrixRef::row_major(a, PLUMB_F32, 1, 2), MatrixRef::row_major(b, PLUMB_F32, 2, 1),
                MatrixRef::row_major(&d, PLUMB_F32, 1, 1), PLUMB_HOST)
      .run();
  return d == 11 ? 0 : 1;
}
