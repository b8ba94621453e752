// Checks hopper_gemm.cuh.
#include "gemm_check.cuh"
#include "hopper_gemm.cuh"

int main() {
  return example::run(example::Needs::sm_90a,
                      [] { example::check_gemm([](auto... arguments) { example::gemm::multiply(arguments...); }); });
}
