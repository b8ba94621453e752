__global__ void clean(float* out) { out[threadIdx.x] *= 2; }
