// One product for each family of kernels, and for each way of reaching it.
#include <fmt/format.h>

#include "gemm/gemm.hpp"
#include "plumb/core/format.hpp"
#include "selftest/selftest.hpp"

namespace plumb::cli {
namespace {

struct Kinds {
  int a, b;
};
constexpr Kinds kBf16{PLUMB_BF16, PLUMB_BF16}, kFp16{PLUMB_F16, PLUMB_F16}, kFp32{PLUMB_F32, PLUMB_F32};
constexpr Kinds both(plumb_format format) { return {kind_of(format), kind_of(format)}; }
constexpr Kinds weights(plumb_dtype activations, plumb_format format) { return {activations, kind_of(format)}; }
constexpr Kinds fp8_by(plumb_format format) { return {kind_of(PLUMB_FP8_ROW), kind_of(format)}; }
constexpr Kinds kFp8Blocks{kind_of(PLUMB_FP8_1X128), kind_of(PLUMB_FP8_128X128)};

class Products {
 public:
  explicit Products(bool full_size, bool timed = false) : full_size_(full_size), timed_(timed) {}

  void add(Kinds kinds, const std::string& what, GemmRequest request) {
    request.a_dtype = kinds.a;
    request.dtype = kinds.b;
    request.timed = timed_;
    if (!full_size_ && request.grouping != PLUMB_SPLIT_N) request.n = request.n % 16 + 16;
    if (!full_size_ && request.grouping == kDense) request.m = request.m % 64 + 1;
    const std::string a = kKindNames[kinds.a], b = kKindNames[kinds.b];
    checks.push_back(
        {(a == b ? a : a + " by " + b) + ", " + what, [request](int device) -> Finding {
           Operands operands(request);
           const auto [measurement, verdict] = run_and_verify(device, request, operands);
           if (verdict.wrong == 0)
             return {measurement.plan.kernel, "", request.timed ? 1e6 * measurement.seconds.value_or(0) : 0};
           return {measurement.plan.kernel, fmt::format("{} x {} x {}: {} of {} elements checked are wrong", request.m,
                                                        request.n, request.k, verdict.wrong, verdict.checked)};
         }});
  }

  void add_groups(Kinds kinds, int grouping) {
    GemmRequest request{.m = 512, .n = 520, .k = 512, .grouping = grouping, .sizes = {40, 0, 3, 300, 129}};
    if (!full_size_ && grouping == PLUMB_SPLIT_N) request.m = 24;
    const char* const split = grouping == PLUMB_MASKED || detail::is_in(grouping, detail::kLists) ? "" : "groups of ";
    add(kinds, split + std::string(kGroupingNames[grouping]), request);
  }

  std::vector<Check> checks;

 private:
  bool full_size_, timed_;
};

}  // namespace

std::vector<Check> product_checks(bool full_size) {
  Products products(full_size);
  for (const Kinds kinds :
       {kBf16, kFp16, kFp8Blocks, both(PLUMB_FP8_1X128), both(PLUMB_FP8_ROW), weights(PLUMB_BF16, PLUMB_NVFP4),
        weights(PLUMB_F16, PLUMB_NVFP4), weights(PLUMB_BF16, PLUMB_MXFP4), both(PLUMB_NVFP4), both(PLUMB_MXFP4),
        both(PLUMB_MXFP8), weights(PLUMB_BF16, PLUMB_INT4), weights(PLUMB_F16, PLUMB_INT4), fp8_by(PLUMB_MXFP4),
        fp8_by(PLUMB_INT4)}) {
    products.add(kinds, "large", {.m = 2040, .n = 4096, .k = 512});
    products.add(kinds, "skinny", {.m = 7, .n = 1032, .k = 4096});
    products.add(kinds, "ragged",
                 {.m = 131, .n = 259, .k = 416, .alpha = 0.125, .beta = 1, .bias = true, .activation = PLUMB_GELU});
    products.add_groups(kinds, PLUMB_SPLIT_M);
  }
  products.add(weights(PLUMB_BF16, PLUMB_NVFP4), "streamed", {.m = 7, .n = 1024, .k = 4352});
  products.add(weights(PLUMB_F16, PLUMB_MXFP4), "streamed", {.m = 13, .n = 1024, .k = 2880});
  products.add(weights(PLUMB_BF16, PLUMB_INT4), "streamed", {.m = 7, .n = 1024, .k = 4352});
  products.add(weights(PLUMB_BF16, PLUMB_NVFP4), "streamed groups",
               {.m = 24, .n = 512, .k = 512, .grouping = PLUMB_SPLIT_M, .sizes = {3, 0, 1, 17}});
  for (const Kinds kinds : {kBf16, kFp8Blocks, weights(PLUMB_BF16, PLUMB_NVFP4), both(PLUMB_NVFP4), both(PLUMB_MXFP8),
                            weights(PLUMB_BF16, PLUMB_INT4), fp8_by(PLUMB_MXFP4)}) {
    products.add(kinds, "small groups",
                 {.m = 150, .n = 520, .k = 512, .grouping = PLUMB_SPLIT_M, .sizes = {40, 0, 3, 100}});
  }
  products.add(kBf16, "transposed", {.m = 1032, .n = 1048, .k = 520, .a = {.col_major = true}, .b = {}});
  products.add(kBf16, "repacked", {.m = 1025, .n = 1027, .k = 1029});
  products.add(kBf16, "odd weights", {.m = 16, .n = 4096, .k = 2049});
  products.add(kBf16, "odd and column-major", {.m = 4097, .n = 16, .k = 2048, .a = {.col_major = true}});
  products.add(kBf16, "odd without workspace", {.m = 259, .n = 261, .k = 131, .workspace_bytes = 0});
  products.add(kBf16, "odd groups", {.m = 200, .n = 136, .k = 131, .grouping = PLUMB_SPLIT_M, .groups = 3});
  products.add(kFp32, "exact", {.m = 300, .n = 260, .k = 515});
  products.add(kFp32, "as TF32", {.m = 300, .n = 260, .k = 515, .tf32 = true});
  products.add(both(PLUMB_FP8_TENSOR), "batched", {.m = 300, .n = 260, .k = 515, .batch = 3});
  products.add(kFp8Blocks, "odd without workspace", {.m = 259, .n = 261, .k = 131, .workspace_bytes = 0});
  products.add(weights(PLUMB_BF16, PLUMB_FP8_128X128), "quantised in the call", {.m = 300, .n = 576, .k = 768});
  products.add(weights(PLUMB_BF16, PLUMB_NVFP4), "many rows", {.m = 4100, .n = 512, .k = 256});
  for (const int grouping : {PLUMB_SPLIT_N, PLUMB_SPLIT_K, PLUMB_MASKED, PLUMB_LIST, PLUMB_HOST_LIST}) {
    products.add_groups(kBf16, grouping);
    products.add_groups(both(PLUMB_FP8_1X128), grouping);
  }
  return products.checks;
}

std::vector<Check> timed_checks(bool full_size) {
  Products products(full_size, true);
  const auto add = [&](Kinds kinds, const std::string& what, GemmRequest request) {
    if (!full_size) request.k /= 16;
    if (!full_size && request.grouping != kDense) request.m /= 16;
    products.add(kinds, "timed, " + what, request);
  };
  add(kBf16, "4096 cubed", {.m = 4096, .n = 4096, .k = 4096});
  add(kFp16, "4096 cubed, transposed", {.m = 4096, .n = 4096, .k = 4096, .a = {.col_major = true}, .b = {}});
  add(kBf16, "1024 x 2048 x 2048", {.m = 1024, .n = 2048, .k = 2048});
  add(kBf16, "16 x 8192 x 4096", {.m = 16, .n = 8192, .k = 4096});
  add(kBf16, "8 groups of 4096 rows in all", {.m = 4096, .n = 2048, .k = 2048, .grouping = PLUMB_SPLIT_M, .groups = 8});
  return products.checks;
}

}  // namespace plumb::cli
