// Programs have these offsets and values compiled in. A struct may only grow at its end, and only if it has a `size`.
#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

#include "plumb/moe.h"
#include "plumb/plumb.h"

namespace {

template <class Struct, class... Fields>
std::vector<std::ptrdiff_t> offsets(Fields Struct::*... fields) {
  const Struct object{};
  return {reinterpret_cast<const char*>(&(object.*fields)) - reinterpret_cast<const char*>(&object)...};
}

using Offsets = std::vector<std::ptrdiff_t>;

TEST(Abi, StructsWithoutASizeNeverChange) {
  using Matrix = plumb_matrix;
  EXPECT_EQ(offsets(&Matrix::data, &Matrix::dtype, &Matrix::batch, &Matrix::rows, &Matrix::cols, &Matrix::batch_stride,
                    &Matrix::row_stride, &Matrix::col_stride),
            (Offsets{0, 8, 16, 24, 32, 40, 48, 56}));
  EXPECT_EQ(offsets(&plumb_scalar::value, &plumb_scalar::dtype, &plumb_scalar::data), (Offsets{0, 4, 8}));
  using Scaling = plumb_scaling;
  EXPECT_EQ(offsets(&Scaling::format, &Scaling::layout, &Scaling::scales, &Scaling::global_scale),
            (Offsets{0, 4, 8, 72}));
  using Group = plumb_group;
  EXPECT_EQ(offsets(&Group::m, &Group::n, &Group::k, &Group::a, &Group::b, &Group::c, &Group::bias, &Group::d,
                    &Group::a_row_stride, &Group::a_col_stride, &Group::b_row_stride, &Group::b_col_stride,
                    &Group::c_row_stride, &Group::c_col_stride, &Group::d_row_stride, &Group::d_col_stride,
                    &Group::bias_stride, &Group::alpha, &Group::beta),
            (Offsets{0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 104, 112, 120, 128, 136, 152}));
  using Scales = plumb_group_scales;
  EXPECT_EQ(offsets(&Scales::a, &Scales::b, &Scales::a_row_stride, &Scales::a_col_stride, &Scales::b_row_stride,
                    &Scales::b_col_stride),
            (Offsets{0, 8, 16, 24, 32, 40}));
  EXPECT_EQ((Offsets{sizeof(Matrix), sizeof(plumb_scalar), sizeof(Scaling), sizeof(Group), sizeof(Scales)}),
            (Offsets{64, 16, 136, 168, 48}));
}

TEST(Abi, TheArgumentsOfProductsStayInPlace) {
  using Args = plumb_matmul_args;
  EXPECT_EQ(offsets(&Args::a, &Args::b, &Args::d, &Args::c, &Args::bias, &Args::alpha, &Args::beta, &Args::device,
                    &Args::activation, &Args::pdl, &Args::batch_invariant, &Args::sm_limit, &Args::tf32,
                    &Args::a_scaling, &Args::b_scaling, &Args::a_zero_points, &Args::b_zero_points),
            (Offsets{8, 72, 136, 200, 264, 328, 344, 360, 364, 368, 372, 376, 380, 384, 520, 656, 720}));
  using Groups = plumb_groups;
  EXPECT_EQ(
      offsets(&Groups::grouping, &Groups::index_bytes, &Groups::count, &Groups::data, &Groups::status, &Groups::scales,
              &Groups::a_offsets, &Groups::b_offsets, &Groups::a_index_bytes, &Groups::b_index_bytes),
      (Offsets{8, 12, 16, 24, 32, 40, 48, 56, 64, 68}));
  using Info = plumb_plan_info;
  EXPECT_EQ(offsets(&Info::workspace_bytes, &Info::backend, &Info::kernel, &Info::reason), (Offsets{8, 16, 32, 144}));
}

TEST(Abi, TheArgumentsOfConversionsStayInPlace) {
  using Args = plumb_quantize_args;
  EXPECT_EQ(offsets(&Args::values, &Args::codes, &Args::scaling, &Args::groups, &Args::device, &Args::no_pdl,
                    &Args::rounding, &Args::given_global, &Args::zero_points),
            (Offsets{8, 72, 136, 272, 280, 284, 288, 292, 296}));
}

TEST(Abi, TheArgumentsOfTheLayerStayInPlace) {
  using Args = plumb_moe_args;
  EXPECT_EQ(offsets(&Args::x, &Args::topk_weights, &Args::topk_ids, &Args::id_bytes, &Args::id_row_stride,
                    &Args::id_col_stride, &Args::gate_up, &Args::down, &Args::gate_up_bias, &Args::down_bias, &Args::y,
                    &Args::pre_activation, &Args::gate_up_scaling, &Args::down_scaling),
            (Offsets{8, 72, 136, 144, 152, 160, 168, 232, 296, 360, 424, 488, 552, 688}));
  EXPECT_EQ(offsets(&Args::gate_order, &Args::activation, &Args::alpha, &Args::limit, &Args::up_offset, &Args::device,
                    &Args::pdl, &Args::sm_limit, &Args::batch_invariant, &Args::gate_up_zero_points,
                    &Args::down_zero_points, &Args::input_format),
            (Offsets{824, 828, 832, 836, 840, 844, 848, 852, 856, 864, 928, 992}));
  using Gradients = plumb_moe_gradients;
  EXPECT_EQ(offsets(&Gradients::y, &Gradients::x, &Gradients::topk_weights, &Gradients::gate_up, &Gradients::down,
                    &Gradients::gate_up_bias, &Gradients::down_bias, &Gradients::overwrite_pre_activation),
            (Offsets{8, 72, 136, 200, 264, 328, 392, 456}));
}

template <class... Values>
constexpr bool count_from(int first, Values... values) {
  return ((values == first++) && ...);
}

static_assert(count_from(0, PLUMB_OK, PLUMB_INVALID_ARGUMENT, PLUMB_UNSUPPORTED, PLUMB_CUDA_ERROR,
                         PLUMB_INTERNAL_ERROR));
static_assert(count_from(0, PLUMB_NO_DTYPE, PLUMB_BF16, PLUMB_F16, PLUMB_F32, PLUMB_F64, PLUMB_E4M3, PLUMB_E5M2,
                         PLUMB_E2M1, PLUMB_E8M0, PLUMB_U4, PLUMB_U8));
static_assert(count_from(0, PLUMB_NO_ACTIVATION, PLUMB_RELU, PLUMB_GELU, PLUMB_GELU_TANH, PLUMB_SILU));
static_assert(count_from(0, PLUMB_UNQUANTIZED, PLUMB_FP8_TENSOR, PLUMB_FP8_ROW, PLUMB_FP8_1X128, PLUMB_FP8_128X128,
                         PLUMB_NVFP4, PLUMB_MXFP4, PLUMB_MXFP8, PLUMB_INT4));
static_assert(count_from(0, PLUMB_SCALES_STRIDED, PLUMB_SCALES_128X4));
static_assert(count_from(0, PLUMB_ROUND_CEIL, PLUMB_ROUND_FLOOR, PLUMB_ROUND_EVEN));
static_assert(count_from(1, PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K, PLUMB_MASKED, PLUMB_LIST, PLUMB_HOST_LIST));
static_assert(count_from(1, PLUMB_GATE_FIRST, PLUMB_UP_FIRST, PLUMB_INTERLEAVED));
static_assert(count_from(1, PLUMB_SIZES_CLAMPED, PLUMB_GROUP_SKIPPED) && count_from(4, PLUMB_OFFSETS_DIFFER));
static_assert(count_from(-1, PLUMB_HOST));

}  // namespace
