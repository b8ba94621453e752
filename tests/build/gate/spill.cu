// 64 values are live across the barrier, and 2048 threads leave each 32 registers.
__global__ void __launch_bounds__(1024, 2) spill(volatile float* out) {
  float values[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) values[i] = out[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 64; ++i) out[i] = values[63 - i];
}
