#include "gemm/verify.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "cpu/elements.hpp"

namespace plumb::cli {
namespace {

// Multiply-adds, for about a second's work at most.
constexpr double kFullCheckWork = 1.4e8;
constexpr double kSampleWork = 2e7;

struct Position {
  std::int64_t batch, row, col;
};

double element(const plumb_matrix& matrix, Position p) {
  const detail::Operand operand{reinterpret_cast<std::uintptr_t>(matrix.data), matrix.batch_stride, matrix.row_stride,
                                matrix.col_stride, static_cast<DType>(matrix.dtype)};
  return detail::cpu::load(operand.type, operand.address_of(p.batch, p.row, p.col));
}

float rounded(std::int32_t dtype, double value) {
  double slot = 0;
  const auto address = reinterpret_cast<std::uintptr_t>(&slot);
  detail::cpu::store(static_cast<DType>(dtype), address, static_cast<float>(value));
  return detail::cpu::load(static_cast<DType>(dtype), address);
}

double activate(std::int32_t activation, double x) {
  using std::numbers::pi, std::numbers::sqrt2;
  if (activation == PLUMB_RELU) return std::max(x, 0.0);
  if (activation == PLUMB_GELU) return x / 2 * (1 + std::erf(x / sqrt2));
  if (activation == PLUMB_GELU_TANH) return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
  return activation == PLUMB_SILU ? x / (1 + std::exp(-x)) : x;
}

struct Expectation {
  double value, tolerance;
};

Expectation expect(const plumb_matmul_args& product, Position p, bool fp8) {
  double sum = 0;
  double magnitude = 0;
  for (std::int64_t k = 0; k < product.a.cols; ++k) {
    const double term = element(product.a, {p.batch, p.row, k}) * element(product.b, {p.batch, k, p.col});
    sum += term;
    magnitude += std::abs(term);
  }
  const double bias = product.bias.dtype != PLUMB_NO_DTYPE ? element(product.bias, {0, 0, p.col}) : 0;
  const double addend = product.beta.value != 0 ? product.beta.value * element(product.c, p) : 0;
  const double x = product.alpha.value * sum + bias + addend;

  // FP32's rounding errors grow with the root of K on random data. TF32 keeps 10 bits of each factor, and
  // FP8 tensor cores about 14 bits of a block's sum.
  const bool tf32 = product.tf32 != 0 && product.a.dtype == PLUMB_F32;
  const double sum_error = (8 + 2 * std::sqrt(product.a.cols)) * 0x1p-23 + (tf32 ? 0x1p-9 : 0) + (fp8 ? 0x1p-11 : 0);
  double tolerance = sum_error * std::abs(product.alpha.value) * magnitude;
  tolerance += 0x1p-22 * (std::abs(bias) + std::abs(addend));
  if (!detail::kActivations[product.activation].cheap) {
    // No activation is steeper than 1.13. A 16-bit output may use the hardware's approximate tanh.
    tolerance = 1.13 * tolerance + 4e-6 + (product.d.dtype == PLUMB_F32 ? 4e-6 : 0x1p-11) * std::abs(x);
  }
  return {activate(product.activation, x), tolerance};
}

/// Kernels go wrong at edges, so a third of the samples lie near one end or the other.
std::int64_t sample(std::mt19937_64& random, std::int64_t extent) {
  const std::int64_t near_edge = random() % std::min<std::int64_t>(extent, 8);
  const std::uint64_t choice = random() % 6;
  if (choice > 1) return random() % extent;
  return choice == 0 ? near_edge : extent - 1 - near_edge;
}

std::int64_t element_count(const Matmul& product) { return product.d.batch * product.d.rows * product.d.cols; }
double work_of(const Matmul& product) { return element_count(product) * (static_cast<double>(product.a.cols) + 16); }

}  // namespace

Verdict verify(std::span<const Matmul> products, bool fp8) {
  double work = 0;
  for (const Matmul& product : products) work += work_of(product);
  const double share = work > kFullCheckWork ? kSampleWork / work : 1;

  Verdict verdict;
  std::mt19937_64 random;
  double largest_difference = 0;
  double largest_value = 0;
  for (const Matmul& product : products) {
    const plumb_matrix& d = product.d;
    const std::int64_t elements = element_count(product);
    const std::int64_t checked = std::min(elements, static_cast<std::int64_t>(std::max(share * elements, 64.0)));
    verdict.elements += elements;
    verdict.checked += checked;
    for (std::int64_t i = 0; i < checked; ++i) {
      const Position p = checked < elements
                             ? Position{sample(random, d.batch), sample(random, d.rows), sample(random, d.cols)}
                             : Position{i / d.cols / d.rows, i / d.cols % d.rows, i % d.cols};
      const auto [value, tolerance] = expect(product, p, fp8);
      const double got = element(d, p);
      const bool right = got >= rounded(d.dtype, value - tolerance) && got <= rounded(d.dtype, value + tolerance);
      verdict.wrong += right ? 0 : 1;
      largest_difference = std::max(largest_difference, std::isnan(got) ? HUGE_VAL : std::abs(got - value));
      largest_value = std::max(largest_value, std::abs(value));
    }
  }
  verdict.error = largest_difference == 0 ? 0 : largest_difference / largest_value;
  return verdict;
}

}  // namespace plumb::cli
