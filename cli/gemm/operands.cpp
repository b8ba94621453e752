#include "gemm/operands.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <random>
#include <stdexcept>

#include "cpu/elements.hpp"
#include "gemm/quantized.hpp"

namespace plumb::cli {
namespace {

std::int64_t element_bytes(const plumb_matrix& matrix) { return detail::size_of(static_cast<DType>(matrix.dtype)); }

bool is_quantized(const Matmul& product) { return product.a_scaling.format + product.b_scaling.format != 0; }

/// A or B as [batch, rows, K].
MatrixRef by_rows(const plumb_matrix& matrix, Part part) {
  return part == Part::a ? MatrixRef{matrix} : MatrixRef{matrix}.transposed();
}

MatrixRef values_like(const plumb_matrix& codes, const std::vector<std::byte>& bytes) {
  return MatrixRef::row_major(bytes.data(), PLUMB_F32, codes.rows, codes.cols)
      .batched(codes.batch, codes.rows * codes.cols);
}

std::int64_t line_count(const StorageRequest& storage, const plumb_matrix& matrix) {
  return storage.col_major ? matrix.cols : matrix.rows;
}

/// Leaves the batch stride for later, when it is known not to overflow.
MatrixRef describe(char name, const StorageRequest& storage, plumb_dtype dtype, std::int64_t rows, std::int64_t cols) {
  const std::int64_t length = storage.col_major ? rows : cols;
  const std::int64_t pitch = storage.leading_dimension.value_or(length);
  if (pitch < length) {
    throw std::invalid_argument(fmt::format("--ld{0} is {1}; it must be at least {2}, the length of {0}'s {3}", name,
                                            pitch, length, storage.col_major ? "columns" : "rows"));
  }
  return MatrixRef::strided(nullptr, dtype, rows, cols, storage.col_major ? 1 : pitch, storage.col_major ? pitch : 1);
}

Matmul describe(const GemmRequest& request, const Division& division) {
  if (!std::isfinite(request.alpha) || !std::isfinite(request.beta)) {
    throw std::invalid_argument(
        fmt::format("--alpha is {} and --beta is {}; both must be finite", request.alpha, request.beta));
  }
  const int b_kind = request.dtype;
  int a_kind = format_of(b_kind) == PLUMB_FP8_128X128 ? kind_of(PLUMB_FP8_1X128) : b_kind;
  if (format_of(b_kind) == PLUMB_INT4) a_kind = PLUMB_BF16;
  if (request.a_dtype != PLUMB_NO_DTYPE) a_kind = request.a_dtype;
  const plumb_dtype a_type = element_type(a_kind), b_type = element_type(b_kind);
  const bool plain_a = format_of(a_kind) == PLUMB_UNQUANTIZED, plain_b = format_of(b_kind) == PLUMB_UNQUANTIZED;
  const plumb_dtype plain_type = plain_a ? a_type : (plain_b ? b_type : PLUMB_BF16);
  const plumb_dtype out_dtype = request.out_dtype != PLUMB_NO_DTYPE ? request.out_dtype : plain_type;
  const auto stored_k = [&](plumb_dtype type) {
    return detail::is_4_bit(static_cast<DType>(type)) ? request.k / 2 : request.k;
  };
  Matmul product(describe('a', request.a, a_type, request.m, stored_k(a_type)),
                 describe('b', request.b, b_type, stored_k(b_type), request.n),
                 describe('d', request.d, out_dtype, request.m, request.n), PLUMB_HOST);

  const double memory = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  double bytes = 0;
  const auto add_batches = [&](plumb_matrix& matrix, const StorageRequest& storage, std::int64_t batch, int copies) {
    const std::int64_t pitch = storage.col_major ? matrix.col_stride : matrix.row_stride;
    const double elements = 1.0 * pitch * line_count(storage, matrix);
    bytes += copies * (elements * std::max<std::int64_t>(batch, 1) + storage.offset) * element_bytes(matrix);
    matrix.batch = batch;
    matrix.batch_stride = static_cast<std::int64_t>(std::min(elements, memory));
  };
  add_batches(product.a, request.a, division.a_batch, 1);
  add_batches(product.b, request.b, division.b_batch, 1);
  add_batches(product.d, request.d, division.d_batch, request.beta != 0 ? 2 : 1);
  const std::int64_t biases = division.is_dense() ? 1 : std::ssize(division.sizes);
  if (request.bias) bytes += 1.0 * biases * request.n * detail::size_of(static_cast<DType>(plain_type));
  if (!plain_a || !plain_b) {  // The reference's values, and the scales, which even an empty matrix has.
    const auto rows = [](std::int64_t batch, std::int64_t count) {
      return 1.0 * std::max<std::int64_t>(batch, 1) * std::max<std::int64_t>(count, 1);
    };
    bytes +=
        (rows(division.a_batch, request.m) + rows(division.b_batch, request.n)) * (5.0 * request.k + 4.0 * biases + 16);
  }
  if (bytes > memory) {
    throw std::invalid_argument(fmt::format(
        "the operands take {:.4g} GB; they must fit in this machine's {:.4g} GB of memory", bytes / 1e9, memory / 1e9));
  }

  product.a.cols = product.b.rows = request.k;
  product.a_scaling = describe_scales(format_of(a_kind), product.a, division.k_groups());
  product.b_scaling = describe_scales(format_of(b_kind), by_rows(product.b, Part::b), division.k_groups());
  if (request.beta != 0) product.c = product.d;
  if (request.bias) product.bias = MatrixRef::row_major(nullptr, plain_type, 1, request.n).batched(biases, request.n);
  product.alpha.value = request.alpha;
  product.beta.value = request.beta;
  product.activation = request.activation;
  product.pdl = !request.no_pdl;
  product.batch_invariant = request.batch_invariant;
  product.sm_limit = request.sm_limit;
  product.tf32 = request.tf32;
  static_cast<void>(Call(product, division).workspace_size());  // Lets the library refuse.
  return product;
}

// The sum of four uniform values is near enough to normal, and many times quicker to draw.
void randomise(std::vector<std::byte>& bytes, DType type, std::mt19937_64& random) {
  const auto begin = reinterpret_cast<std::uintptr_t>(bytes.data());
  for (std::uintptr_t address = begin; address < begin + bytes.size(); address += detail::size_of(type)) {
    const std::uint64_t bits = random();
    const int sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    detail::cpu::store(type, address, static_cast<float>(sum - 2 * 0xFFFF) * (std::sqrt(3.0F) / 0x10000));
  }
}

/// Stores packed FP32 `values` in `to`, and replaces them by what was stored.
void round_into(const plumb_matrix& to, const plumb_matrix& values) {
  const detail::Operand plain{reinterpret_cast<std::uintptr_t>(to.data), to.batch_stride, to.row_stride, to.col_stride,
                              static_cast<DType>(to.dtype)};
  auto* value = static_cast<float*>(const_cast<void*>(values.data));
  for (std::int64_t line = 0; line < to.batch * to.rows; ++line) {
    for (std::int64_t col = 0; col < to.cols; ++col, ++value) {
      const std::uintptr_t address = plain.address_of(line / to.rows, line % to.rows, col);
      detail::cpu::store(plain.type, address, *value);
      *value = detail::cpu::load(plain.type, address);
    }
  }
}

}  // namespace

plumb_matrix& matrix_of(plumb_matmul_args& product, Part part) {
  plumb_scaling &a = product.a_scaling, &b = product.b_scaling;
  return *std::array{&product.d, &product.a, &product.b,      &product.c,     &product.bias,
                     &a.scales,  &b.scales,  &a.global_scale, &b.global_scale}[static_cast<int>(part)];
}

Operands::Operands(const GemmRequest& request) : division_(request), product_(describe(request, division_)) {
  allocate(Part::d, request.d.offset);
  std::mt19937_64 random(request.seed);
  const auto add = is_quantized(product_) ? &Operands::add_factor : &Operands::add_input;
  (this->*add)(Part::a, request.a.offset, random);
  (this->*add)(Part::b, request.b.offset, random);
  add_input(Part::c, request.d.offset, random);
  add_input(Part::bias, 0, random);
}

Matmul Operands::reference() const {
  Matmul plain = product_;
  if (!is_quantized(product_)) return plain;
  plain.a = values_like(product_.a, values_[0]);
  plain.b = values_like(by_rows(product_.b, Part::b), values_[1]).transposed();
  plain.a_scaling = plain.b_scaling = {};
  plain.tf32 = 0;
  return plain;
}

void Operands::add_input(Part part, std::int64_t offset, std::mt19937_64& random) {
  const auto type = static_cast<DType>(matrix_of(product_, part).dtype);
  if (type != DType::none) randomise(allocate(part, offset).bytes, type, random);
}

void Operands::add_factor(Part part, std::int64_t offset, std::mt19937_64& random) {
  const bool is_a = part == Part::a;
  const plumb_scaling& scaling = is_a ? product_.a_scaling : product_.b_scaling;
  allocate(part, offset);
  const MatrixRef stored = by_rows(matrix_of(product_, part), part);
  std::vector<std::byte>& bytes = values_[is_a ? 0 : 1];
  bytes.resize(bytes_in(values_like(stored, bytes)));
  randomise(bytes, DType::f32, random);
  const MatrixRef values = values_like(stored, bytes);
  if (scaling.format != PLUMB_UNQUANTIZED) {
    allocate(is_a ? Part::a_scales : Part::b_scales, 0);
    if (scaling.format == PLUMB_NVFP4) allocate(is_a ? Part::a_global : Part::b_global, 0);
    const auto other = static_cast<DType>((is_a ? product_.b : product_.a).dtype);
    const bool may_be_rounded = scaling.format == PLUMB_INT4 || (stored.dtype == PLUMB_E4M3 && detail::is_4_bit(other));
    return round_to_codes(values, stored, scaling, division_, may_be_rounded);
  }
  round_into(stored, values);
  const plumb_format in_call = format_in_call((is_a ? product_.b_scaling : product_.a_scaling).format);
  if (in_call != PLUMB_UNQUANTIZED) round_to_fp8(values, in_call, division_);
}

Operands::Buffer& Operands::allocate(Part part, std::int64_t offset) {
  plumb_matrix& view = matrix_of(product_, part);
  const std::int64_t size = element_bytes(view);
  Buffer& buffer = buffers_.emplace_back(Buffer{part, static_cast<std::size_t>(offset * size)});
  buffer.bytes.assign(buffer.offset + bytes_in(view), std::byte{0xFF});
  view.data = buffer.bytes.data() + buffer.offset;
  return buffer;
}

}  // namespace plumb::cli
