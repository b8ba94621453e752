#pragma once

// Device code is always inlined: a call between two wgmmas makes ptxas serialise them.
#define PLUMB_INLINE_LAMBDA __attribute__((always_inline))
#ifdef __CUDACC__
#define PLUMB_HOST_DEVICE __host__ __device__ __forceinline__
#define PLUMB_DEVICE __device__ __forceinline__
#else
#define PLUMB_HOST_DEVICE inline
#endif

// For functions that mostly run inside the compiler. They may recurse, so their inlining is not forced.
#ifdef __CUDACC__
#define PLUMB_CONSTEXPR __host__ __device__ constexpr
#else
#define PLUMB_CONSTEXPR constexpr
#endif

#ifdef __CUDA_ARCH__
#define PLUMB_UNROLL _Pragma("unroll")
#else
#define PLUMB_UNROLL
#endif
