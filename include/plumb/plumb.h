/* Plumb's C interface: D = act(alpha * A B + beta * C + bias), on a GPU or on the CPU.
 *
 * On a GPU no call allocates device memory, waits for the device, compiles or touches a stream other than the one
 * given, so every call can be captured in a CUDA graph. Only loading a kernel may wait: see plumb_load_kernels. All
 * functions may be called from many threads at once. */
#ifndef PLUMB_PLUMB_H_
#define PLUMB_PLUMB_H_

/* NOLINTBEGIN(modernize-*, performance-enum-size): this header is C. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLUMB_API __attribute__((visibility("default")))

typedef enum plumb_status {
  PLUMB_OK = 0,
  PLUMB_INVALID_ARGUMENT = 1, /* Nothing was launched or written. */
  PLUMB_UNSUPPORTED = 2,      /* This GPU, driver or build cannot run the call. Nothing was launched or written. */
  PLUMB_CUDA_ERROR = 3,
  PLUMB_INTERNAL_ERROR = 4
} plumb_status;

typedef enum plumb_dtype {
  PLUMB_NO_DTYPE = 0, /* Marks an absent operand. */
  PLUMB_BF16 = 1,
  PLUMB_F16 = 2,
  PLUMB_F32 = 3,
  PLUMB_F64 = 4,  /* For alpha and beta only. */
  PLUMB_E4M3 = 5, /* This and the rest are for quantised operands and their scales. */
  PLUMB_E5M2 = 6,
  PLUMB_E2M1 = 7, /* Two to a byte along K, the first in the low half. Extents count values, and strides bytes. */
  PLUMB_E8M0 = 8,
  PLUMB_U4 = 9, /* Unsigned integers, packed as PLUMB_E2M1 is. */
  PLUMB_U8 = 10
} plumb_dtype;

typedef enum plumb_activation {
  PLUMB_NO_ACTIVATION = 0,
  PLUMB_RELU = 1,
  PLUMB_GELU = 2,
  PLUMB_GELU_TANH = 3,
  PLUMB_SILU = 4
} plumb_activation;

/* The device number of host memory. */
#define PLUMB_HOST (-1)

/* Element (i, r, c) lies at data + i * batch_stride + r * row_stride + c * col_stride, counted in elements. Any stride
 * is legal, and `data` needs only the alignment of one element. It may be null if the matrix has no elements. */
typedef struct plumb_matrix {
  const void* data;
  int32_t dtype; /* A plumb_dtype. */
  int64_t batch, rows, cols;
  int64_t batch_stride, row_stride, col_stride;
} plumb_matrix;

/* `value`, or, if `data` is not null, the element there, which is read in stream order. */
typedef struct plumb_scalar {
  float value;
  int32_t dtype; /* The plumb_dtype of *data. */
  const void* data;
} plumb_scalar;

/* What one scale covers, in an operand seen as [rows, K]: A as it is, or B transposed. Edge blocks of the FP8 formats
 * may be partial; from PLUMB_NVFP4 on, K is a multiple of the block. */
typedef enum plumb_format {
  PLUMB_UNQUANTIZED = 0,
  PLUMB_FP8_TENSOR = 1,  /* A whole matrix. FP8 formats have E4M3 or E5M2 codes, and FP32 or BF16 scales. */
  PLUMB_FP8_ROW = 2,     /* A row. */
  PLUMB_FP8_1X128 = 3,   /* 128 of K in one row. */
  PLUMB_FP8_128X128 = 4, /* 128 of K in 128 rows. */
  PLUMB_NVFP4 = 5,       /* 16 of K in one row; E2M1 codes and E4M3 scales. */
  PLUMB_MXFP4 = 6,       /* 32 of K in one row; E2M1 codes and E8M0 scales. */
  PLUMB_MXFP8 = 7,       /* 32 of K in one row; E4M3 or E5M2 codes and E8M0 scales. */
  /* 32, 64 or 128 of K in one row, or the whole row, as the scales' shape tells; U4 codes, and BF16 or FP16 scales.
   * A value is (code - zero point) * scale. Zero points are U8 of the scales' shape, and 8 if they are absent. */
  PLUMB_INT4 = 8
} plumb_format;

typedef enum plumb_scale_layout {
  PLUMB_SCALES_STRIDED = 0,
  PLUMB_SCALES_128X4 = 1 /* FP4, MXFP8: padded tiles of 128 rows by 4. Only `batch_stride` is used. */
} plumb_scale_layout;

/* An operand's value is code * scale * global_scale. */
typedef struct plumb_scaling {
  int32_t format; /* A plumb_format. */
  int32_t layout; /* A plumb_scale_layout. */
  /* [the codes' batch or 1, blocks of rows, blocks of K], for A and B alike. Under PLUMB_SPLIT_K blocks restart with
   * each group: there are K / 128 + G columns, and those of group g begin at its first k / 128 + g. */
  plumb_matrix scales;
  plumb_matrix global_scale; /* Optional, FP4 only. FP32 [the codes' batch or 1, 1, 1]. */
} plumb_scaling;

/* For a batch of up to three dimensions that do not fold into one in A or B, such as attention's heads. D's matrix
 * i + extents[0] * (j + extents[1] * k) multiplies A's matrix i * a_steps[0] + j * a_steps[1] + k * a_steps[2], and
 * likewise B's. No step is negative, and each of the three batches has at most 2^30 matrices. All zero means none. */
typedef struct plumb_batch_walk {
  int32_t extents[2];
  int32_t a_steps[3], b_steps[3];
} plumb_batch_walk;

/* Start from plumb_matmul_defaults(). Later releases add fields at the end, and `size` tells which the caller has. */
typedef struct plumb_matmul_args {
  size_t size;
  plumb_matrix a;    /* [batch or 1, M, K]: BF16, FP16 or FP32. */
  plumb_matrix b;    /* [batch or 1, K, N], of A's type. */
  plumb_matrix d;    /* [batch, M, N], of A's type or FP32. The output. */
  plumb_matrix c;    /* Optional. Broadcasts to D; of A's type or FP32. May be D itself. Not read if beta is 0. */
  plumb_matrix bias; /* Optional. [batch or 1, 1, N] or [batch or 1, M, 1], of A's type or FP32. */
  plumb_scalar alpha, beta;
  int32_t device;          /* The CUDA device that holds every operand, or PLUMB_HOST. */
  int32_t activation;      /* A plumb_activation. */
  int32_t pdl;             /* Use programmatic dependent launch where the GPU has it. */
  int32_t batch_invariant; /* A row's bits depend on that row and B alone. */
  int32_t sm_limit;        /* Occupy at most this many multiprocessors; 0 for all. */
  int32_t tf32;            /* FP32 inputs may be rounded to TF32. */
  /* With either of these, A and B are both FP8, both MXFP8 or both FP4; or one is BF16 or FP16; or one is MXFP4 or INT4
   * and the other FP8 by tensor or by row. D, C and the bias may each be BF16, FP16 or FP32. A 16-bit operand beside an
   * 8-bit one is quantised to E4M3 inside the call. */
  plumb_scaling a_scaling, b_scaling;
  plumb_matrix a_zero_points, b_zero_points; /* Optional, for PLUMB_INT4. */
  plumb_batch_walk batch_walk;               /* Not with groups or quantised operands. */
} plumb_matmul_args;

/* No operands, alpha 1, beta 0, device 0, PDL on, every other option off. */
static inline plumb_matmul_args plumb_matmul_defaults(void) {
  plumb_matmul_args args;
  memset(&args, 0, sizeof args);
  args.size = sizeof args;
  args.alpha.value = 1;
  args.pdl = 1;
  return args;
}

/* The workspace that the fastest plan needs, at any address. It depends on the operands' addresses only through
 * their alignment, and null addresses count as aligned here. */
PLUMB_API plumb_status plumb_matmul_workspace_size(const plumb_matmul_args* args, size_t* bytes);

/* Queues the product on `stream`, a cudaStream_t; for PLUMB_HOST it computes it before returning. The workspace may
 * lie at any address and hold anything. With less than was queried, or none, a plan that needs less is used;
 * but a quantised product that must convert an operand first is refused without the room for it. */
PLUMB_API plumb_status plumb_matmul(const plumb_matmul_args* args, void* workspace, size_t workspace_bytes,
                                    void* stream);

/* As plumb_matmul, with the same workspace and the same bits in D. It also writes the activation's input, which a
 * backward pass needs, to `pre_activation`, of D's shape and type. On Hopper one kernel writes both, for most 16-bit
 * products without a C whose results have 16-byte aligned rows. Otherwise the product is computed twice. */
PLUMB_API plumb_status plumb_matmul_with_pre_activation(const plumb_matmul_args* args,
                                                        const plumb_matrix* pre_activation, void* workspace,
                                                        size_t workspace_bytes, void* stream);

/* The wording of `kernel` and `reason` is for people, and may change. */
typedef struct plumb_plan_info {
  size_t size;            /* The caller sets this to sizeof(plumb_plan_info). */
  size_t workspace_bytes; /* How much of the workspace the plan uses. */
  char backend[16];       /* "cpu" or "cuda". */
  char kernel[112];
  char reason[384];
} plumb_plan_info;

/* What plumb_matmul would run, given this much workspace, and why. */
PLUMB_API plumb_status plumb_matmul_explain(const plumb_matmul_args* args, size_t workspace_bytes,
                                            plumb_plan_info* info);

/* How a grouped product is divided. Group g of a split covers [offsets[g - 1], offsets[g]), the first from 0. */
typedef enum plumb_grouping {
  PLUMB_SPLIT_M = 1,  /* A [1, M, K], B [G, K, N], D [1, M, N]. Rows past the last offset get beta * C. */
  PLUMB_SPLIT_N = 2,  /* A [G, M, K], B [1, K, N], D [1, M, N]. Columns past the last offset likewise. */
  PLUMB_SPLIT_K = 3,  /* A [1, M, K], B [1, K, N], D [G, M, N]. */
  PLUMB_MASKED = 4,   /* A [G, M, K], B [G, K, N], D [G, M, N]. Only the first counts[g] rows are written. */
  PLUMB_LIST = 5,     /* An array of plumb_group. Of the matrices in plumb_matmul_args only `dtype` is used. */
  PLUMB_HOST_LIST = 6 /* The same, with the array in host memory. It is read before the call returns. */
} plumb_grouping;

/* One product of a list. Strides count elements. `c` and `bias` may be null; the bias has N elements. */
typedef struct plumb_group {
  int64_t m, n, k;
  const void *a, *b, *c, *bias;
  void* d;
  int64_t a_row_stride, a_col_stride;
  int64_t b_row_stride, b_col_stride;
  int64_t c_row_stride, c_col_stride;
  int64_t d_row_stride, d_col_stride;
  int64_t bias_stride;
  plumb_scalar alpha, beta;
} plumb_group;

/* The scales of one product of an FP8 list. Their formats and types are those in plumb_matmul_args. */
typedef struct plumb_group_scales {
  const void *a, *b;
  int64_t a_row_stride, a_col_stride;
  int64_t b_row_stride, b_col_stride;
} plumb_group_scales;

/* The bits of a status word. */
#define PLUMB_SIZES_CLAMPED 1  /* An offset or a count was negative or too large, or an offset decreased. */
#define PLUMB_GROUP_SKIPPED 2  /* A group of a list was past a limit on sizes, or had a null or misaligned pointer. */
#define PLUMB_OFFSETS_DIFFER 4 /* K is split by other offsets than an operand was quantised with. */

/* Without a status word, bad offsets or counts are refused on the CPU, and fill the output with NaN on a GPU. */
typedef struct plumb_groups {
  size_t size;                      /* sizeof(plumb_groups). Later releases add fields whose default is zero. */
  int32_t grouping;                 /* A plumb_grouping. */
  int32_t index_bytes;              /* Of an offset or a count: 4 or 8. */
  int64_t count;                    /* G. */
  const void* data;                 /* G contiguous offsets, counts or plumb_groups, in the operands' memory. */
  int32_t* status;                  /* Optional, in the operands' memory. It is overwritten, with 0 if all was well. */
  const plumb_group_scales* scales; /* For an FP8 list: G of these, in the same kind of memory as `data`. */
  /* Optional, with PLUMB_SPLIT_K: the G offsets that A or B was quantised with, to be compared with `data`. */
  const void *a_offsets, *b_offsets;
  int32_t a_index_bytes, b_index_bytes;
} plumb_groups;

/* G products in one call, whose sizes only the device needs to know: `groups->data` is read in stream order. The bias
 * may have a batch of G. On a GPU the whole queried workspace is required; it too may lie anywhere and hold anything.
 */
PLUMB_API plumb_status plumb_grouped_mm(const plumb_matmul_args* args, const plumb_groups* groups, void* workspace,
                                        size_t workspace_bytes, void* stream);

PLUMB_API plumb_status plumb_grouped_mm_workspace_size(const plumb_matmul_args* args, const plumb_groups* groups,
                                                       size_t* bytes);

PLUMB_API plumb_status plumb_grouped_mm_explain(const plumb_matmul_args* args, const plumb_groups* groups,
                                                plumb_plan_info* info);

/* How MXFP4 and MXFP8 pick the exponent of a block's scale from its largest magnitude. `top` is the largest code. */
typedef enum plumb_rounding {
  PLUMB_ROUND_CEIL = 0,  /* ceil(log2(largest / top)), which never clips. */
  PLUMB_ROUND_FLOOR = 1, /* floor(log2(largest)) - floor(log2(top)). */
  PLUMB_ROUND_EVEN = 2   /* As FLOOR, once `largest` is rounded to the precision of a code. */
} plumb_rounding;

/* Zero it, then set `size`. Later releases add fields whose default is zero. */
typedef struct plumb_quantize_args {
  size_t size;
  plumb_matrix values;   /* [batch, rows, K]: BF16, FP16 or FP32. A transposed view gives the transposing form. */
  plumb_matrix codes;    /* The same shape. */
  plumb_scaling scaling; /* With the codes' batch; but one global scale may serve the whole batch. */
  /* Optional, for the FP8 block formats: a PLUMB_SPLIT_K, with whose groups the blocks restart. Values past the last
   * offset are not read, and become zero. Bad offsets are refused on the CPU, and give NaN on a GPU. */
  const plumb_groups* groups;
  int32_t device;
  int32_t no_pdl;
  int32_t rounding;         /* A plumb_rounding. */
  int32_t given_global;     /* The global scale is read. Otherwise, if there is one, it is written: largest / 2688. */
  plumb_matrix zero_points; /* Optional, for plumb_dequantize of PLUMB_INT4. Quantising is symmetric. */
} plumb_quantize_args;

/* Writes codes and scales from values. It needs the whole queried workspace, which may lie anywhere. */
PLUMB_API plumb_status plumb_quantize(const plumb_quantize_args* args, void* workspace, size_t workspace_bytes,
                                      void* stream);

PLUMB_API plumb_status plumb_quantize_workspace_size(const plumb_quantize_args* args, size_t* bytes);

/* As plumb_quantize of each, where `transposed->values` is the transposed view of `args->values`. Training needs both
 * forms, and in PLUMB_FP8_ROW and PLUMB_FP8_1X128 aligned ones share their reads. */
PLUMB_API plumb_status plumb_quantize_both(const plumb_quantize_args* args, const plumb_quantize_args* transposed,
                                           void* workspace, size_t workspace_bytes, void* stream);

PLUMB_API plumb_status plumb_quantize_both_workspace_size(const plumb_quantize_args* args,
                                                          const plumb_quantize_args* transposed, size_t* bytes);

/* Writes values from codes and scales. */
PLUMB_API plumb_status plumb_dequantize(const plumb_quantize_args* args, void* stream);

/* Loads every kernel that the device can run. Otherwise each is loaded at its first use, when the driver may wait for
 * all running kernels. So call this first if one of yours waits for later work, as a communication kernel may. */
PLUMB_API plumb_status plumb_load_kernels(int32_t device);

/* Gives a sentence that the device's user should see once, or mostly an empty string. It stays valid. There is one for
 * a GPU whose own kernels are off until PLUMB_ENABLE_SM100=1 is set. */
PLUMB_API plumb_status plumb_device_advice(int32_t device, const char** advice);

/* The number of CUDA devices: 0 without a driver, or in a build without CUDA. */
PLUMB_API int32_t plumb_device_count(void);

/* Why this thread's latest failed call failed. Valid until the thread's next failure. */
PLUMB_API const char* plumb_last_error(void);

PLUMB_API const char* plumb_version(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* PLUMB_PLUMB_H_ */
