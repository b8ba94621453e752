// Registers cannot be indexed at run time, so the array lives on the stack.
__global__ void local_memory(int* data, int count) {
  int histogram[256] = {};
  for (int i = 0; i < count; ++i) ++histogram[data[i] & 255];
  data[0] = histogram[threadIdx.x];
}
