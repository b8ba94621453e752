#include "helpers.cuh"

using Address = unsigned long long;

// assume: arg0%16=0
KERNEL loop_step(const float* in, float4* out, int n) {
#pragma unroll 1
  for (int i = 0; i < n; i += 6) out[i] = *as<const float4>(in + i);  // <- misaligned-access
}

// assume: arg0%16=0
KERNEL loop_step_fixed(const float* in, float4* out, int n) {
  for (int i = 0; i < n; i += 8) out[i] = *as<const float4>(in + i);
}

KERNEL every_thread_one_float_on(const float* in, float4* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = *as<const float4>(in + i);  // <- misaligned-access
}

KERNEL one_thread_only(float4* out) {
  __shared__ alignas(16) float tile[512];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  if (threadIdx.x >= 200) out[threadIdx.x] = *as<float4>(tile + 4 * (threadIdx.x % 64) + (threadIdx.x == 201));  // <- misaligned-access
}

KERNEL second_row_of_block(float4* out) {
  __shared__ alignas(16) float tile[8][34];
  tile[threadIdx.y][threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = *as<float4>(&tile[threadIdx.y][threadIdx.x % 8 * 4]);  // <- misaligned-access
}

KERNEL odd_rows_take_the_narrow_path(float4* out) {
  __shared__ alignas(16) float tile[32][34];
  tile[threadIdx.x][0] = 1;
  __syncthreads();
  if (threadIdx.x % 2 == 0) out[threadIdx.x] = *as<float4>(tile[threadIdx.x]);
}

// assume: arg0%16=4 arg1%16=0 arg2=129
KERNEL tests_all_at_once(const float* in, float* out, int pitch) {
  const bool wide = ((Address)in | (Address)out) % 16 == 0 && pitch % 4 == 0;
  for (int row = blockIdx.x; row < 64; row += gridDim.x) {
    const int at = row * pitch + 4 * threadIdx.x;
    if (wide) {
      *as<float4>(out + at) = *as<const float4>(in + at);
    } else {
      out[at] = in[at];
    }
  }
}

// assume: arg0%16=0 arg2=129
KERNEL tests_only_the_base(const float* in, float4* out, int pitch) {
  if ((Address)in % 16 != 0) return;
  out[threadIdx.x] = *as<const float4>(in + blockIdx.x * pitch);  // <- misaligned-access
}

// assume: arg0%16=8
KERNEL tests_for_too_little(const float* in, float4* out) {
  if ((Address)in % 8 == 0) out[threadIdx.x] = as<const float4>(in)[threadIdx.x];  // <- misaligned-access
}

// assume: arg0%4=0
KERNEL peels_a_head(const float* in, float4* out) {
  const int head = (16 - (Address)in % 16) % 16 / 4;
  out[threadIdx.x] = as<const float4>(in + head)[threadIdx.x];
}

// assume: arg0%16=1
KERNEL steps_until_aligned(const char* in, int4* out) {
  int sum = 0;
  while ((Address)in % 16 != 0) sum += *in++;
  out[sum] = as<const int4>(in)[threadIdx.x];
}

// assume: arg0%16=2
KERNEL rounds_up(char* workspace) { as<int4>((char*)(((Address)workspace + 63) / 64 * 64))[threadIdx.x] = {1, 2, 3, 4}; }

// assume: arg0%8=0
KERNEL promised_too_little(const float4* in, float4* out) {
  out[threadIdx.x] = in[threadIdx.x];  // <- misaligned-access
}

// assume: arg0%16=4 arg2=0
KERNEL flag_turns_it_off(const float* in, float4* out, int wide) {
  if (wide) out[threadIdx.x] = as<const float4>(in)[threadIdx.x];
}

// assume: arg0%16=0 arg2=2 arg3=6
KERNEL offsets_make_up(const float* in, float4* out, int first, int second) {
  out[threadIdx.x] = as<const float4>(in + first + second)[threadIdx.x];
}

struct View {
  int rows;
  const double* data;
  long long pitch;
};

// assume: arg0[8]%16=0 arg0[16]=7
KERNEL pitch_in_a_struct(View view, double2* out) {
  out[threadIdx.x] = *as<const double2>(view.data + threadIdx.x * view.pitch);  // <- misaligned-access
}

// assume: arg0%16=0
KERNEL atomic_after_a_header(char* counters) {
  atomicAdd(as<unsigned long long>(counters + 4) + blockIdx.x, 1);  // <- misaligned-access
}

// assume: arg0%16=0
KERNEL scalar_among_bytes(const char* in, int* out) {
  out[threadIdx.x] = *as<const int>(in + 6 * threadIdx.x);  // <- misaligned-access
}

__device__ __noinline__ void copy_four(float4* to, const float* from) {
  *to = *as<const float4>(from);  // <- misaligned-access
}

// assume: arg0%16=0
KERNEL second_call_is_off(const float* in, float4* out) {
  copy_four(out, in + 4 * threadIdx.x);
  copy_four(out + 1, in + 4 * threadIdx.x + 2);
}

KERNEL dynamic_after_static(float4* out) {
  __shared__ int flags[3];
  extern __shared__ __align__(16) float values[];
  flags[threadIdx.x % 3] = values[threadIdx.x] = 1;
  __syncthreads();
  out[flags[0]] = as<float4>(values)[threadIdx.x];
}

KERNEL swizzled(float4* out, int stage) {
  __shared__ alignas(128) char tile[4096];
  tile[threadIdx.x] = 1;
  __syncthreads();
  const unsigned at = stage % 4 * 1024 + threadIdx.x * 16;
  out[threadIdx.x] = *as<float4>(tile + (at ^ (at >> 3 & 0x70)));
}

KERNEL swizzled_too_finely(float4* out) {
  __shared__ alignas(128) char tile[4096];
  tile[threadIdx.x] = 1;
  __syncthreads();
  const unsigned at = threadIdx.x * 16;
  out[threadIdx.x] = *as<float4>(tile + (at ^ (at >> 4 & 0x38)));  // <- misaligned-access
}

KERNEL warp_index_by_shuffle(float4* out) {
  __shared__ alignas(16) float tile[1024];
  tile[threadIdx.x] = 1;
  __syncthreads();
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  out[threadIdx.x] = *as<float4>(tile + 130 * warp + threadIdx.x % 32 * 4);  // <- misaligned-access
}

KERNEL stage_of_odd_size(float4* out, int steps) {
  __shared__ alignas(16) float ring[3][130];
  ring[0][threadIdx.x] = 1;
  __syncthreads();
#pragma unroll 1
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage == 2 ? 0 : stage + 1) {
    out[step] = as<float4>(ring[stage])[threadIdx.x];  // <- misaligned-access
  }
}

struct Cursor {
  __device__ void advance() { at += step; }
  __device__ void copy_to(float4* out) const { *out = *as<const float4>(at); }  // <- misaligned-access

  const float* at;
  int step;
};

// assume: arg0%16=0 arg2=33
KERNEL cursor_object(const float* in, float4* out, int pitch, int rows) {
  Cursor cursor{in, pitch};
#pragma unroll 1
  for (int row = 0; row < rows; ++row, cursor.advance()) cursor.copy_to(out + row);
}

// assume: arg0%16=0
KERNEL partly_filled_copy(const char* in, int* out, int bytes) {
  __shared__ alignas(16) int tile[512];
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + 4 * threadIdx.x)),
               "l"(in + 16 * threadIdx.x), "r"(bytes)
               : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[threadIdx.x] = tile[4 * threadIdx.x];
}

KERNEL table_of_pointers(const float* const* table, const int* pitches, float4* out) {
  out[threadIdx.x] = *as<const float4>(table[blockIdx.x] + threadIdx.x * pitches[blockIdx.x]);
}
