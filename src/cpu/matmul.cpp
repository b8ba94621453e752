// Threads take tiles of D. For each slab of K, a tile's operands are widened into panels, which a register-sized
// kernel multiplies. Edge tiles are padded with zeros, so every element goes through the same instructions.
#include "cpu/matmul.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numbers>
#include <thread>
#include <vector>

#include "cpu/codes.hpp"
#include "cpu/elements.hpp"
#include "cpu/quantize.hpp"
#include "problem/scale_product.hpp"

#ifdef __x86_64__
#define PLUMB_WITH_FMA_CLONE [[gnu::target_clones("fma", "default")]]
#else
#define PLUMB_WITH_FMA_CLONE
#endif

namespace plumb::detail::cpu {
namespace {

constexpr std::int64_t kLanes = 8;
constexpr std::int64_t kPanelRows = 6;  // 6 x 2 vectors of sums, and their operands, fill 16 registers.
constexpr std::int64_t kPanelCols = 2 * kLanes;
constexpr std::int64_t kTileRows = 32 * kPanelRows;
constexpr std::int64_t kTileCols = 16 * kPanelCols;
constexpr std::int64_t kSlabDepth = 256;

using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;

std::int64_t ceil_div(std::int64_t value, std::int64_t unit) { return (value + unit - 1) / unit; }
std::int64_t round_up(std::int64_t value, std::int64_t unit) { return ceil_div(value, unit) * unit; }
std::int64_t tile_count(const Problem& problem) {
  return problem.batch * ceil_div(problem.m, kTileRows) * ceil_div(problem.n, kTileCols);
}

struct Block {
  std::int64_t batch, row, col, rows, cols;
};

/// Widens a block into panels of `Width` rows, each stored column by column.
template <std::int64_t Width, DType Type>
void pack_as(const Operand& from, const Block& block, float* panels) {
  const std::int64_t row_bytes = from.row_stride * size_of(Type);
  for (std::int64_t row = 0; row < block.rows; row += Width) {
    const std::int64_t valid = std::min(Width, block.rows - row);
    for (std::int64_t col = 0; col < block.cols; ++col, panels += Width) {
      const std::uintptr_t first = from.address_of(block.batch, block.row + row, block.col + col);
      for (std::int64_t i = 0; i < Width; ++i) panels[i] = i < valid ? load(Type, first + i * row_bytes) : 0;
    }
  }
}

/// Likewise for codes, which are multiplied by their scale unless they are to stay `bare`, as those of two FP8
/// operands.
template <std::int64_t Width>
void pack_codes(const Operand& from, const Scaling& scaling, bool bare, const Block& block, float* panels) {
  const auto& values = code_values(from.type);
  const std::int64_t width = block_k(scaling.format), pairs = width / 2;
  for (std::int64_t row = 0; row < round_up(block.rows, Width); ++row) {
    float* const to = panels + row / Width * Width * block.cols + row % Width;
    const std::uintptr_t first = from.address_of(block.batch, block.row + row, 0);
    const auto byte = [&](std::int64_t index) { return read<std::uint8_t>(first + index * from.col_stride); };
    const auto scale_of = [&](std::int64_t index) {
      return load_scale(scaling.scales.type, scaling.address_of(block.batch, block.row + row, index));
    };
    if (row >= block.rows) {
      for (std::int64_t col = 0; col < block.cols; ++col) to[col * Width] = 0;
    } else if (is_fp8(scaling.format)) {
      const float scale = bare ? 1 : scale_of(0);
      for (std::int64_t col = 0; col < block.cols; ++col) to[col * Width] = values[byte(block.col + col)] * scale;
    } else if (scaling.format == Format::int4) {
      for (std::int64_t col = 0, group = scaling.column_of(block.col); col < block.cols; ++group) {
        const float scale = scale_of(group);
        const auto zero = static_cast<float>(zero_point(scaling, block.batch, block.row + row, group));
        for (const std::int64_t end = std::min(block.cols, col + (1 << scaling.group_shift)); col < end; col += 2) {
          const std::uint8_t codes = byte((block.col + col) / 2);
          to[col * Width] = (values[codes] - zero) * scale;
          to[(col + 1) * Width] = (values[codes >> 4] - zero) * scale;
        }
      }
    } else if (scaling.format == Format::mxfp8) {
      for (std::int64_t col = 0, index = block.col / width; col < block.cols; ++index) {
        const float scale = scale_of(index);
        for (const std::int64_t end = col + width; col < end; ++col)
          to[col * Width] = values[byte(block.col + col)] * scale;
      }
    } else {
      for (std::int64_t col = 0, index = block.col / 2 / pairs; col < block.cols; ++index) {
        const float scale = scale_of(index);
        for (std::int64_t pair = 0; pair < pairs; ++pair, col += 2) {
          const std::uint8_t codes = byte(index * pairs + pair);
          to[col * Width] = values[codes] * scale;
          to[(col + 1) * Width] = values[codes >> 4] * scale;
        }
      }
    }
  }
}

template <std::int64_t Width>
void pack(const Operand& from, const Scaling& scaling, bool bare, const Block& block, float* panels) {
  if (scaling.present()) pack_codes<Width>(from, scaling, bare, block, panels);
  if (from.type == DType::bf16) pack_as<Width, DType::bf16>(from, block, panels);
  if (from.type == DType::f16) pack_as<Width, DType::f16>(from, block, panels);
  if (from.type == DType::f32) pack_as<Width, DType::f32>(from, block, panels);
}

/// Adds the product of two panels to `sums`. Summing each slab from zero keeps the error small at long K.
PLUMB_WITH_FMA_CLONE void multiply_panels(const float* a, const float* b, std::int64_t depth, float* sums,
                                          std::int64_t pitch) {
  Lanes left[kPanelRows] = {};
  Lanes right[kPanelRows] = {};
  for (std::int64_t k = 0; k < depth; ++k, a += kPanelRows, b += kPanelCols) {
    Lanes b_left;
    Lanes b_right;
    std::memcpy(&b_left, b, sizeof b_left);
    std::memcpy(&b_right, b + kLanes, sizeof b_right);
    for (std::int64_t row = 0; row < kPanelRows; ++row) {
      left[row] += a[row] * b_left;
      right[row] += a[row] * b_right;
    }
  }
  const auto add_to = [](float* to, const Lanes& addend) {
    Lanes sum;
    std::memcpy(&sum, to, sizeof sum);
    sum += addend;
    std::memcpy(to, &sum, sizeof sum);
  };
  for (std::int64_t row = 0; row < kPanelRows; ++row, sums += pitch) {
    add_to(sums, left[row]);
    add_to(sums + kLanes, right[row]);
  }
}

/// Likewise for one block of FP8 codes, whose product is scaled as it is added.
PLUMB_WITH_FMA_CLONE void multiply_fp8_panels(const float* a, const float* b, std::int64_t depth, const float* a_scales,
                                              const float* b_scales, float* sums, std::int64_t pitch) {
  std::array<float, kPanelRows * kPanelCols> dots{};
  multiply_panels(a, b, depth, dots.data(), kPanelCols);
  for (std::int64_t row = 0; row < kPanelRows; ++row, sums += pitch) {
    for (std::int64_t col = 0; col < kPanelCols; ++col) {
      sums[col] = std::fma(dots[row * kPanelCols + col], a_scales[row] * b_scales[col], sums[col]);
    }
  }
}

/// An FP8 slab has one scale in each row.
std::int64_t slab_depth(Format format) {
  if (!is_fp8(format)) return kSlabDepth;
  return has_k_blocks(format) ? block_k(format) : kFp8Block;
}

/// The scales of the block of K that starts at `block.col`.
void read_scales(const Scaling& scaling, const Block& block, float* scales) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    scales[row] = load_scale(scaling.scales.type,
                             scaling.address_of(block.batch, block.row + row, block.col >> k_shift(scaling.format)));
  }
}

float activate(Activation activation, float x) {
  constexpr float kSqrtTwoOverPi = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return 0.5F * x * std::erfc(-x / std::numbers::sqrt2_v<float>);
    case Activation::gelu_tanh:
      return x / (1 + std::exp(-2 * kSqrtTwoOverPi * (x + 0.044715F * x * x * x)));
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::none:
      break;
  }
  return x;
}

float value_of(const Scalar& scalar) {
  return scalar.type == DType::none ? scalar.value : load(scalar.type, scalar.address);
}

/// The extents of the largest slab of any tile.
struct Slab {
  std::int64_t rows = 0, cols = 0, depth = 0;
};

Slab largest_slab(std::span<const Problem> problems) {
  Slab slab;
  for (const Problem& problem : problems) {
    slab.rows = std::max(slab.rows, round_up(std::min(problem.m, kTileRows), kPanelRows));
    slab.cols = std::max(slab.cols, round_up(std::min(problem.n, kTileCols), kPanelCols));
    slab.depth = std::max(slab.depth, std::min(problem.k, kSlabDepth));
  }
  return slab;
}

/// One thread's buffers, and the steps of one tile.
class Worker {
 public:
  explicit Worker(const Slab& slab)
      : a_panels_(slab.rows * slab.depth), b_panels_(slab.cols * slab.depth), sums_(slab.rows * slab.cols) {}

  void compute_tile(const Problem& problem, std::int64_t index) {
    const std::int64_t down = ceil_div(problem.m, kTileRows);
    const std::int64_t across = ceil_div(problem.n, kTileCols);
    const std::int64_t row = index % down * kTileRows;
    const std::int64_t col = index / down % across * kTileCols;
    const Block tile{index / down / across, row, col, std::min(kTileRows, problem.m - row),
                     std::min(kTileCols, problem.n - col)};
    pitch_ = round_up(tile.cols, kPanelCols);
    std::fill_n(sums_.begin(), round_up(tile.rows, kPanelRows) * pitch_, 0.0F);
    const std::int64_t depth = std::min(slab_depth(problem.a_scaling.format), slab_depth(problem.b_scaling.format));
    for (std::int64_t k = 0; k < problem.k; k += depth) add_slab(problem, tile, k, std::min(depth, problem.k - k));
    finish(problem, tile);
  }

 private:
  void add_slab(const Problem& problem, const Block& tile, std::int64_t k, std::int64_t depth) {
    const auto matrix = [&](int operand) {
      return problem.walk.present() ? problem.walk.matrix_of(operand, static_cast<int>(tile.batch)) : tile.batch;
    };
    const Block of_a{matrix(0), tile.row, k, tile.rows, depth}, of_b{matrix(1), tile.col, k, tile.cols, depth};
    const bool fp8 = is_fp8(problem.a_scaling.format) && !problem.w4a8();
    pack<kPanelRows>(problem.a, problem.a_scaling, fp8, of_a, a_panels_.data());
    pack<kPanelCols>(problem.b.transposed(), problem.b_scaling, fp8, of_b, b_panels_.data());
    if (fp8) {
      read_scales(problem.a_scaling, of_a, a_scales_.data());
      read_scales(problem.b_scaling, of_b, b_scales_.data());
    }
    for (std::int64_t col = 0; col < tile.cols; col += kPanelCols) {
      for (std::int64_t row = 0; row < tile.rows; row += kPanelRows) {
        const float *a = &a_panels_[row * depth], *b = &b_panels_[col * depth];
        float* const sums = &sums_[row * pitch_ + col];
        if (fp8) {
          multiply_fp8_panels(a, b, depth, &a_scales_[row], &b_scales_[col], sums, pitch_);
        } else {
          multiply_panels(a, b, depth, sums, pitch_);
        }
      }
    }
  }

  void finish(const Problem& problem, const Block& tile) const {
    const Output output = problem.output;  // A copy, which the stores below cannot alias.
    const float alpha = value_of(output.alpha);
    const ScaleProduct scales = problem.k == 0 ? ScaleProduct{}
                                               : ScaleProduct::of(global_scale(problem.a_scaling, tile.batch),
                                                                  global_scale(problem.b_scaling, tile.batch));
    const float beta = output.c.present() ? value_of(output.beta) : 0;
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      for (std::int64_t col = 0; col < tile.cols; ++col) {
        const auto in = [&](const Operand& operand) {
          return operand.address_of(tile.batch, tile.row + row, tile.col + col);
        };
        float value = alpha * scales(sums_[row * pitch_ + col]);
        if (output.bias.present()) value += load(output.bias.type, in(output.bias));
        if (beta != 0) value += beta * load(output.c.type, in(output.c));
        store(output.d.type, in(output.d), activate(output.activation, value));
      }
    }
  }

  std::int64_t pitch_ = 0;
  std::vector<float> a_panels_, b_panels_, sums_;
  std::array<float, kTileRows> a_scales_{};
  std::array<float, kTileCols> b_scales_{};
};

}  // namespace

int threads_for(std::span<const Problem> problems) {
  // Starting a thread costs about as much as a million multiply-adds, and finishing an element about a hundred.
  constexpr double kWorkPerThread = 4e6;
  static const unsigned machine_threads = std::thread::hardware_concurrency();
  double work = 0;
  double tiles = 0;
  for (const Problem& problem : problems) {
    work += 1.0 * problem.batch * round_up(problem.m, kPanelRows) * round_up(problem.n, kPanelCols) *
            (static_cast<double>(problem.k) + 100);
    tiles += 1.0 * tile_count(problem);
  }
  return std::max(1, static_cast<int>(std::min({work / kWorkPerThread, tiles, 1.0 * machine_threads})));
}

std::string kernel_name() { return "blocked " + std::to_string(kTileRows) + "x" + std::to_string(kTileCols); }

void matmul(std::span<const Problem> problems, int threads) {
  std::vector<Worker> workers(threads, Worker(largest_slab(problems)));  // Every allocation precedes the first store.
  std::atomic<std::int64_t> next_tile = 0;
  const auto work = [&](int thread) {
    std::int64_t tile = next_tile++;
    std::int64_t first = 0;  // The number of the problem's first tile.
    for (const Problem& problem : problems) {
      const std::int64_t end = first + tile_count(problem);
      for (; tile < end; tile = next_tile++) workers[thread].compute_tile(problem, tile - first);
      first = end;
    }
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
  work(0);
}

void matmul(Problem problem, int threads) {
  const auto copy = quantize_plain_operand(problem);
  matmul({&problem, 1}, threads);
}

}  // namespace plumb::detail::cpu
