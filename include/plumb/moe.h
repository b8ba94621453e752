/* A mixture-of-experts layer, forward and backward.
 *
 *   expert(e, v) = down[e] gate(gate_up[e] v + gate_up_bias[e]) + down_bias[e]
 *   y[t] = the sum over j, in order, of topk_weights[t][j] * expert(topk_ids[t][j], x[t])
 *
 * An id outside 0..E-1 adds zero and gets a zero gradient. The same arguments give the same bits. */
#ifndef PLUMB_MOE_H_
#define PLUMB_MOE_H_

/* NOLINTBEGIN(modernize-*, performance-enum-size): this header is C. */
#include <math.h>

#include "plumb/plumb.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where gate and up lie among the 2 I rows of `gate_up`. */
typedef enum plumb_gate_order {
  PLUMB_GATE_FIRST = 1,
  PLUMB_UP_FIRST = 2,
  PLUMB_INTERLEAVED = 3 /* Gate in the even rows. */
} plumb_gate_order;

/* Start from plumb_moe_defaults(). Later releases add fields at the end, and `size` tells which the caller has. */
typedef struct plumb_moe_args {
  size_t size;
  plumb_matrix x;            /* [1, T, H]: BF16, FP16 or FP32. */
  plumb_matrix topk_weights; /* [1, T, k], of x's type or FP32. */
  const void* topk_ids;      /* [T, k] signed integers of `id_bytes`, 4 or 8. Its strides count elements. */
  int64_t id_bytes, id_row_stride, id_col_stride;
  plumb_matrix gate_up;      /* [E, 2 I, H], of x's type or quantised. */
  plumb_matrix down;         /* [E, H, I], likewise. */
  plumb_matrix gate_up_bias; /* Optional. [E, 1, 2 I], of x's type. */
  plumb_matrix down_bias;    /* Optional. [E, 1, H], of x's type. */
  plumb_matrix y;            /* [1, T, H], of x's type. The forward's output; the backward ignores it. */
  /* [1, T k, 2 I], of x's type: all that training keeps. The forward writes it if given; the backward reads it.
   * Its rows are sorted by expert. Those of ids out of range come last, and are zero. */
  plumb_matrix pre_activation;
  plumb_scaling gate_up_scaling, down_scaling; /* Quantised weights need a 16-bit x, and have no backward. */
  int32_t gate_order;                          /* A plumb_gate_order. */
  /* With g = min(gate, limit) and u = clamp(up, -limit, limit), gate() is (u + up_offset) * act(alpha g) / alpha. */
  int32_t activation; /* PLUMB_SILU or PLUMB_GELU_TANH. */
  float alpha, limit, up_offset;
  int32_t device, pdl, sm_limit;                      /* As in plumb_matmul_args. */
  int32_t batch_invariant;                            /* A token's bits do not depend on the other tokens. */
  plumb_matrix gate_up_zero_points, down_zero_points; /* Optional, for PLUMB_INT4. */
  /* PLUMB_UNQUANTIZED; or, beside MXFP4 or INT4 weights, PLUMB_FP8_ROW: each product's input is then quantised to E4M3.
   */
  int32_t input_format;
} plumb_moe_args;

/* No operands, gate first, SiLU, alpha 1, no limit, 4-byte ids, device 0, PDL on. */
static inline plumb_moe_args plumb_moe_defaults(void) {
  plumb_moe_args args;
  memset(&args, 0, sizeof args);
  args.size = sizeof args;
  args.id_bytes = 4;
  args.gate_order = PLUMB_GATE_FIRST;
  args.activation = PLUMB_SILU;
  args.alpha = 1;
  args.limit = INFINITY;
  args.pdl = 1;
  return args;
}

/* Zero it, then set `size`. Each gradient has its argument's shape. `y` is read; the others are overwritten, and those
 * that are absent cost nothing. `x` and `y` have x's type, and the rest x's type or FP32. Weight gradients without gaps
 * double as scratch memory, so the workspace's size depends on their strides. */
typedef struct plumb_moe_gradients {
  size_t size;
  plumb_matrix y;
  plumb_matrix x, topk_weights, gate_up, down, gate_up_bias, down_bias;
  /* Nonzero lets `pre_activation` double as scratch memory too, which saves up to its size in workspace. */
  int32_t overwrite_pre_activation;
} plumb_moe_gradients;

/* Both passes need the whole queried workspace, on the CPU too. It may lie anywhere and hold anything. */
PLUMB_API plumb_status plumb_moe(const plumb_moe_args* args, void* workspace, size_t workspace_bytes, void* stream);

PLUMB_API plumb_status plumb_moe_workspace_size(const plumb_moe_args* args, size_t* bytes);

/* `args` holds what the forward was given. */
PLUMB_API plumb_status plumb_moe_backward(const plumb_moe_args* args, const plumb_moe_gradients* gradients,
                                          void* workspace, size_t workspace_bytes, void* stream);

PLUMB_API plumb_status plumb_moe_backward_workspace_size(const plumb_moe_args* args,
                                                         const plumb_moe_gradients* gradients, size_t* bytes);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* PLUMB_MOE_H_ */
