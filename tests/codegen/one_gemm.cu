// A user's file with one Hopper GEMM, for compile-cost.sh.
#include "../../examples/hopper_gemm.cuh"

void multiply(const __nv_bfloat16* a, const __nv_bfloat16* b, __nv_bfloat16* d, int m, int n, int k) {
  example::gemm::multiply(a, b, d, m, n, k);
}
