#include "gemm/operands.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <random>
#include <stdexcept>

#include "cpu/elements.hpp"

namespace plumb::cli {
namespace {

std::int64_t element_bytes(const plumb_matrix& matrix) { return detail::size_of(static_cast<DType>(matrix.dtype)); }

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
  const plumb_dtype out_dtype = request.out_dtype != PLUMB_NO_DTYPE ? request.out_dtype : request.dtype;
  Matmul product(describe('a', request.a, request.dtype, request.m, request.k),
                 describe('b', request.b, request.dtype, request.k, request.n),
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
  if (request.bias) bytes += 1.0 * biases * request.n * element_bytes(product.a);
  if (bytes > memory) {
    throw std::invalid_argument(fmt::format(
        "the operands take {:.4g} GB; they must fit in this machine's {:.4g} GB of memory", bytes / 1e9, memory / 1e9));
  }

  if (request.beta != 0) product.c = product.d;
  if (request.bias)
    product.bias = MatrixRef::row_major(nullptr, request.dtype, 1, request.n).batched(biases, request.n);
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

}  // namespace

Operands::Operands(const GemmRequest& request) : division_(request), product_(describe(request, division_)) {
  allocate(&Matmul::d, request.d.offset);
  std::mt19937_64 random(request.seed);
  const auto add_input = [&](plumb_matrix plumb_matmul_args::* matrix, std::int64_t offset) {
    const auto type = static_cast<DType>((product_.*matrix).dtype);
    if (type != DType::none) randomise(allocate(matrix, offset).bytes, type, random);
  };
  add_input(&Matmul::a, request.a.offset);
  add_input(&Matmul::b, request.b.offset);
  add_input(&Matmul::c, request.d.offset);
  add_input(&Matmul::bias, 0);
}

Operands::Buffer& Operands::allocate(plumb_matrix plumb_matmul_args::* matrix, std::int64_t offset) {
  plumb_matrix& view = product_.*matrix;
  const std::int64_t size = element_bytes(view);
  Buffer& buffer = buffers_.emplace_back(Buffer{matrix, static_cast<std::size_t>(offset * size)});
  buffer.bytes.assign((offset + view.batch * view.batch_stride) * size, std::byte{0xFF});
  view.data = buffer.bytes.data() + buffer.offset;
  return buffer;
}

}  // namespace plumb::cli
