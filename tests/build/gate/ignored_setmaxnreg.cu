// Without launch bounds, ptxas does not know how many registers the kernel starts with.
__global__ void ignored_setmaxnreg(float* out) {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  out[threadIdx.x] = 0;
}
