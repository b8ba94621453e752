// 64 values are live across the barrier, in at most 24 registers.
__global__ void __maxnreg__(24) spill(volatile float* out) {
  float values[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) values[i] = out[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 64; ++i) out[i] = values[63 - i];
}
