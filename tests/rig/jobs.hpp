// The rig's work on operands. A back end calls job(i) for each i below job.count(), in any order.
#pragma once

#include <variant>

#include "rig/numbers.hpp"

namespace plumb::rig {

/// Every byte of POISON is 0xFF, which is a NaN in each type.
inline constexpr int kPoisonByte = 0xFF;

using Count = unsigned long long;  // The type that atomicAdd takes.

RIG_FUNCTION Count take_number(Count& counter) {
#ifdef __CUDA_ARCH__
  return atomicAdd(&counter, 1);
#else
  return counter++;
#endif
}

RIG_FUNCTION void raise_to(Count& highest, Count value) {
  if (value <= highest) return;
#ifdef __CUDA_ARCH__
  atomicMax(&highest, value);
#else
  highest = value;
#endif
}

struct Position {
  std::int64_t batch, row, col;
};

struct Elements : plumb_matrix {
  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return batch * rows * cols; }
  [[nodiscard]] RIG_FUNCTION Position position(std::int64_t index) const {
    return {index / cols / rows, index / cols % rows, index % cols};
  }
  /// Extents of 1 broadcast.
  [[nodiscard]] RIG_FUNCTION std::int64_t offset(Position p) const {
    return (batch == 1 ? 0 : p.batch * batch_stride) + (rows == 1 ? 0 : p.row * row_stride) +
           (cols == 1 ? 0 : p.col * col_stride);
  }
  [[nodiscard]] RIG_FUNCTION std::uintptr_t address(Position p) const {
    return reinterpret_cast<std::uintptr_t>(data) + offset(p) * bytes_of(dtype);
  }
};

/// Gives an input its values. They depend on the offset alone, so elements that share an address agree.
struct Fill {
  enum Kind { integers, reals, constant };
  Elements matrix{};
  Kind kind = integers;
  std::uint64_t seed = 0;
  double constant_value = 0;
  std::int64_t origin = 0;  // The offset of `matrix` within the input that it is a part of.

  [[nodiscard]] RIG_FUNCTION double value(Position p) const {
    if (kind == constant) return constant_value;
    const auto random = static_cast<std::uint32_t>(scramble(scramble(seed) + origin + matrix.offset(p)));
    if (kind == integers) return static_cast<int>(random % 7) - 3;
    return round_to(matrix.dtype, random * 0x1p-31 - 1);
  }
  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return matrix.count(); }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    const Position p = matrix.position(index);
    store(matrix.dtype, matrix.address(p), value(p));
  }
};

/// Replaces each element by a new random one, so that every replay of a graph sees new values.
struct Stir {
  Elements matrix;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return matrix.count(); }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    const Position p = matrix.position(index);
    const Fill next{matrix, Fill::reals, load_bits(matrix.dtype, matrix.address(p))};
    store(matrix.dtype, matrix.address(p), next.value(p));
  }
};

/// Copies elements' bits into a dense array.
struct Gather {
  Elements matrix;
  std::uint32_t* bits;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return matrix.count(); }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    bits[index] = load_bits(matrix.dtype, matrix.address(matrix.position(index)));
  }
};

/// Copies 32-bit words.
struct Copy {
  std::uintptr_t to, from;
  std::int64_t words;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return words; }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    at<std::uint32_t>(to + 4 * index) = at<std::uint32_t>(from + 4 * index);
  }
};

struct CopyBytes {
  std::uintptr_t to = 0, from = 0;
  std::int64_t bytes = 0;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return bytes; }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    at<std::uint8_t>(to + index) = at<std::uint8_t>(from + index);
  }
};

/// Counts the elements whose bits differ.
struct Compare {
  Elements first, second;
  Count* differences;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return first.count(); }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    const Position p = first.position(index);
    if (load_bits(first.dtype, first.address(p)) != load_bits(second.dtype, second.address(p))) {
      take_number(*differences);
    }
  }
};

inline constexpr int kSamples = 6;

struct Strays {
  Count count;
  std::int64_t offsets[kSamples];
};

/// Finds bytes that are no longer POISON, in a range whose ends are multiples of 8.
struct Scan {
  std::uintptr_t begin, end;
  std::uintptr_t origin;  // What the reported offsets count from.
  Strays* strays;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return static_cast<std::int64_t>(end - begin) / 8; }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    const std::uintptr_t word = begin + index * 8;
    if (at<std::uint64_t>(word) == ~std::uint64_t{0}) return;
    for (std::uintptr_t byte = word; byte < word + 8; ++byte) {
      if (at<std::uint8_t>(byte) == kPoisonByte) continue;
      const Count number = take_number(strays->count);
      if (number < kSamples) strays->offsets[number] = static_cast<std::int64_t>(byte - origin);
    }
  }
};

struct Mistakes {
  struct Sample {
    Position position;
    double got, expected, tolerance;
  };
  Count count, unwritten;
  Count highest[3], inverted_lowest[3];  // The box round them: batch, row, column.
  Sample samples[kSamples];
};

/// Compares each element of D with FP64, then poisons it, so that a Scan finds whatever was written outside D.
struct Verify {
  Elements a, b, d;
  Fill c, bias;  // Recomputed rather than read, since D may have replaced C.
  double alpha, beta;
  int activation;
  double sum_error;  // As a share of the sum of magnitudes. 0 asks for the exact result, rounded once.
  Mistakes* mistakes;
  std::int64_t group = 0;    // Reported in place of the batch.
  bool expects_nan = false;  // The inputs were left poisoned.

  // Neighbouring indices form tiles, which share their rows of A and columns of B.
  RIG_FUNCTION static std::int64_t side(std::int64_t extent) { return extent > 0 && extent < 16 ? extent : 16; }
  RIG_FUNCTION static std::int64_t tiles(std::int64_t extent) { return (extent + 15) / 16; }

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const {
    return d.batch * tiles(d.rows) * tiles(d.cols) * side(d.rows) * side(d.cols);
  }

  RIG_FUNCTION void operator()(std::int64_t index) const {
    const std::int64_t high = side(d.rows), wide = side(d.cols), down = tiles(d.rows), across = tiles(d.cols);
    const std::int64_t tile = index / wide / high;
    const Position p{tile / across / down, tile / across % down * high + index / wide % high,
                     tile % across * wide + index % wide};
    if (p.row >= d.rows || p.col >= d.cols) return;

    double sum = 0;
    double magnitude = 0;
    if (a.dtype == PLUMB_BF16) add_products<PLUMB_BF16>(p, sum, magnitude);
    if (a.dtype == PLUMB_F16) add_products<PLUMB_F16>(p, sum, magnitude);
    if (a.dtype == PLUMB_F32) add_products<PLUMB_F32>(p, sum, magnitude);
    const double offset = bias.matrix.dtype != PLUMB_NO_DTYPE ? bias.value(p) : 0;
    const double addend = beta != 0 ? beta * c.value(p) : 0;
    const double x = alpha * sum + offset + addend;

    double tolerance = sum_error * fabs(alpha) * magnitude;
    if (sum_error != 0) tolerance += 0x1p-22 * (fabs(offset) + fabs(addend));
    if (activation > PLUMB_RELU) {
      // No activation is steeper than 1.13. A 16-bit output may use the hardware's approximate tanh.
      tolerance = 1.13 * tolerance + 4e-6 * (1 + fabs(x)) + (d.dtype == PLUMB_F32 ? 0 : 0x1p-11 * fabs(x));
    }
    judge(p, activate(activation, x), tolerance);
  }

  template <int Type>
  RIG_FUNCTION void add_products(Position p, double& sum, double& magnitude) const {
    std::uintptr_t left = a.address({p.batch, p.row, 0});
    std::uintptr_t right = b.address({p.batch, 0, p.col});
    for (std::int64_t k = 0; k < a.cols; ++k) {
      const double product = 1.0 * decode(Type, load_bits(Type, left)) * decode(Type, load_bits(Type, right));
      sum += product;
      magnitude += fabs(product);
      left += a.col_stride * bytes_of(Type);
      right += b.row_stride * bytes_of(Type);
    }
  }

  RIG_FUNCTION void judge(Position p, double expected, double tolerance) const {
    const std::uintptr_t address = d.address(p);
    const std::uint32_t bits = load_bits(d.dtype, address);
    const double got = decode(d.dtype, bits);
    for (int i = 0; i < bytes_of(d.dtype); i += 2) at<std::uint16_t>(address + i) = 0xFFFF;
    if (got >= round_to(d.dtype, expected - tolerance) && got <= round_to(d.dtype, expected + tolerance)) return;
    if (expects_nan && std::isnan(got)) return;

    p.batch += group;
    const Count number = take_number(mistakes->count);
    if (number < kSamples) mistakes->samples[number] = {p, got, expected, tolerance};
    if (bits == load_bits(d.dtype, address)) take_number(mistakes->unwritten);
    const std::int64_t coordinates[] = {p.batch, p.row, p.col};
    for (int i = 0; i < 3; ++i) {
      raise_to(mistakes->highest[i], coordinates[i]);
      raise_to(mistakes->inverted_lowest[i], ~coordinates[i]);
    }
  }
};

/// One job for each group, from a table in the back end's memory.
template <typename Work>
struct Each {
  struct Row {
    std::int64_t begin;  // The sum of the earlier jobs' counts.
    Work work;
  };
  const Row* rows = nullptr;
  std::int64_t row_count = 0, total = 0;

  [[nodiscard]] RIG_FUNCTION std::int64_t count() const { return total; }
  RIG_FUNCTION void operator()(std::int64_t index) const {
    const Row* row = rows;
    for (std::int64_t left = row_count; left > 1; left -= left / 2) {
      if (row[left / 2].begin <= index) row += left / 2;
    }
    row->work(index - row->begin);
  }
};

using Job = std::variant<Fill, Stir, Gather, Copy, CopyBytes, Compare, Scan, Verify, Each<Fill>, Each<Verify>>;

}  // namespace plumb::rig
