#pragma once

// Device code is always inlined: a call between two wgmmas makes ptxas serialise them.
#ifdef __CUDACC__
#define PLUMB_HOST_DEVICE __host__ __device__ __forceinline__
#define PLUMB_DEVICE __device__ __forceinline__
#else
#define PLUMB_HOST_DEVICE inline
#endif
