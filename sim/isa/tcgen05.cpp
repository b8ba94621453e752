// The work of Blackwell's tensor cores, which one thread starts: products, copies of scales, and commits.
#include <algorithm>
#include <cstring>

#include "isa/matrix.hpp"
#include "isa/mbarrier.hpp"
#include "isa/tensor_memory.hpp"

namespace plumb::sim {
namespace {

constexpr std::uint32_t kRows = TensorMemory::kRows;

enum Kind : std::int8_t { kF16, kTf32, kF8f6f4, kMxf8f6f4, kMxf4, kMxf4nvf4 };

/// The instruction descriptor.
struct Product {
  Product(std::uint32_t descriptor, int kind, std::uint32_t group) : bits(descriptor) {
    const bool is_scaled = kind >= kMxf8f6f4;
    constexpr std::uint32_t kAlwaysClear = 0x8000'004F, kScaleFields = 0x6080'0030, kSumsInF32 = 0x10;
    const bool is_known = (bits & kAlwaysClear) == 0 && (is_scaled || (bits & kScaleFields) == kSumsInF32);
    const bool has_shape = (rows() == kRows * group || (rows() == 64 && group == 1 && !is_scaled)) && columns() > 0 &&
                           columns() <= 256 && columns() % (8 * group) == 0;
    if (!is_known || !has_shape) refuse();
    format_a = format_of(kind, field(7, 3));
    format_b = format_of(kind, field(10, 3));
  }

  [[nodiscard]] std::uint32_t field(int first, int count) const { return bits >> first & ((1U << count) - 1); }
  [[nodiscard]] std::uint32_t rows() const { return 16 * field(24, 5); }
  [[nodiscard]] std::uint32_t columns() const { return 8 * field(17, 6); }
  [[nodiscard]] bool negates() const { return field(13, 1) != field(14, 1); }
  [[nodiscard]] Format scale_format() const { return field(23, 1) != 0 ? Format::ue8m0 : Format::ue4m3; }

  [[nodiscard]] Format format_of(int kind, std::uint32_t code) const {
    if (kind == kF16 && code < 2) return code == 0 ? Format::f16 : Format::bf16;
    if (kind == kTf32 && code == 2) return Format::tf32;
    if ((kind == kF8f6f4 || kind == kMxf8f6f4) && code < 2) return code == 0 ? Format::e4m3 : Format::e5m2;
    if (kind < kMxf4 || code != 1) refuse();
    return Format::e2m1;
  }

  [[noreturn]] void refuse() const { fail(Fault::not_simulated, "the instruction descriptor ", hex(bits)); }

  std::uint32_t bits;
  Format format_a, format_b;
};

std::string form_of(const SharedOperand& operand) {
  return concat(operand.is_across ? "MN" : "K", "-major with swizzle ", operand.swizzle_bytes);
}

struct Mma {
  void issue(Warp& warp, int lane) const {
    warp.focus = lane_bit(lane);
    if (warp.block.rank % group != 0) fail(Fault::not_simulated, "a product that the odd block of a pair starts");
    const Product product(warp.get(descriptor, lane), kind, group);
    const SharedOperand operand_a = tcgen05_operand(warp.get(a, lane), product.field(15, 1) != 0, product.format_a);
    const SharedOperand operand_b = tcgen05_operand(warp.get(b, lane), product.field(16, 1) != 0, product.format_b);
    note_forms(warp.cluster.gpu, product, operand_a, operand_b);

    const std::span<Block> pair = blocks_of_group(warp, group);
    const std::uint32_t ticket = start_tensor_work(warp, pair);
    Accessor reader = tensor_accessor(warp, lane, kRead | kAsyncProxy, ticket);
    const int depth = depth_of(product.format_a), share = static_cast<int>(product.columns() / group);
    std::vector<float> whole_b(product.columns() * depth);
    for (std::uint32_t i = 0; i < group; ++i) {
      read_operand(reader, pair[i].rank, operand_b, 0, share, {&whole_b[i * share * depth], depth, 1});
    }
    for (Block& block : pair) {
      std::vector<float> values_a(kRows * depth), values_b = whole_b;
      read_operand(reader, block.rank, operand_a, 0, static_cast<int>(product.rows() / group),
                   {values_a.data(), 1, kRows});
      if (blocks > 0) {
        Accessor scales = tensor_accessor(warp, lane, kRead | kAnyProxy, ticket);
        scale(scales, block, TensorAddress(scales_a.at(warp, lane)), product, product.field(29, 2), kRows,
              {values_a.data(), 1, kRows});
        scale(scales, block, TensorAddress(scales_b.at(warp, lane)), product, product.field(4, 2), product.columns(),
              {values_b.data(), depth, 1});
      }
      const bool adds = (warp.predicate(enable_d) >> lane & 1) != 0;
      Accessor sums = tensor_accessor(warp, lane, (adds ? kRead : 0) | kWrite | kAnyProxy, ticket);
      accumulate(sums, block, TensorAddress(d.at(warp, lane)), product, values_a, values_b);
    }
  }

  /// Line i's scales are in row i % 32 of column i / 32, in each quarter.
  void scale(Accessor& reader, Block& block, TensorAddress start, const Product& product, std::uint32_t first_byte,
             std::uint32_t lines, Strided values) const {
    if (first_byte + blocks > 4) product.refuse();
    const float* factors = values_of(product.scale_format());
    const int span = depth_of(product.format_a) / blocks;
    const std::uint32_t* words = nullptr;
    for (std::uint32_t line = 0; line < lines; ++line) {
      if (line % kLanes == 0) words = touch_column(reader, block, start.column + line / kLanes);
      const std::uint32_t word = words[line % kLanes];
      for (std::uint32_t row = line % kLanes; row < kRows; row += kLanes) {
        if (words[row] != word) fail(Fault::not_simulated, "scales that differ between the quarters of tensor memory");
      }
      for (int k = 0; k < blocks * span; ++k) {
        values.data[line * values.line_stride + k * values.depth_stride] *=
            factors[word >> 8 * (first_byte + k / span) & 0xFF];
      }
    }
  }

  /// 64 rows take 16 of each quarter.
  static void accumulate(Accessor& accessor, Block& block, TensorAddress start, const Product& product,
                         const std::vector<float>& values_a, const std::vector<float>& values_b) {
    const bool is_half = product.rows() == 64, adds = (accessor.access().use & kRead) != 0;
    if (start.row != 0 && (!is_half || start.row != 16))
      fail(Fault::illegal, "the sums cannot start at lane ", start.row);
    const int depth = depth_of(product.format_a);
    for (std::uint32_t n = 0; n < product.columns(); ++n) {
      std::array<float, kRows> sums{};
      for (int k = 0; k < depth; ++k) {
        const float factor = product.negates() ? -values_b[n * depth + k] : values_b[n * depth + k];
        for (std::uint32_t row = 0; row < kRows; ++row) sums[row] += values_a[k * kRows + row] * factor;
      }
      std::uint32_t* words = touch_column(accessor, block, start.column + n, is_half ? 0xFF << start.row / 2 : 0xFFFF);
      for (std::uint32_t first = 0; first < (is_half ? 64 : kRows); first += 16) {
        std::uint32_t* run = words + (is_half ? 2 * first + start.row : first);
        for (int i = 0; i < 16; ++i)
          run[i] = bits_of_result((adds ? std::bit_cast<float>(run[i]) : 0) + sums[first + i]);
      }
    }
  }

  void note_forms(Gpu& gpu, const Product& product, const SharedOperand& operand_a,
                  const SharedOperand& operand_b) const {
    constexpr std::uint32_t kColumnsField = 0x007E'0000;
    gpu.forms.insert(concat(opcode, " with descriptor ", hex(product.bits & ~kColumnsField)));
    gpu.forms.insert(concat("tcgen05.mma with A ", form_of(operand_a)));
    gpu.forms.insert(concat("tcgen05.mma with B ", form_of(operand_b)));
  }

  std::string_view opcode;
  int kind;
  std::uint32_t group;
  Address d;
  Value a, b, descriptor, enable_d;
  int blocks = 0;  // Of K, that have a scale each.
  Address scales_a, scales_b;
};

bool decode_product(Decoder& decoder) {
  const int kind = decoder.take_one_of(
      {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (kind < 0 || decoder.argument(1).bracket != 0) return false;
  Mma mma{.opcode = decoder.opcode(),
          .kind = kind,
          .group = take_group(decoder),
          .d = decoder.address(0),
          .a = decoder.value(1, 8),
          .b = decoder.value(2, 8),
          .descriptor = decoder.word(3),
          .enable_d = decoder.predicate(decoder.arguments() - 1)};
  if (kind >= kMxf8f6f4) {
    decoder.expect({"block_scale"});
    const bool by_16 = decoder.take_one_of({"block16", "scale_vec::4X"}) >= 0;
    if (!by_16) decoder.take_one_of({"block32", "scale_vec::2X", "scale_vec::1X"});
    mma.blocks = by_16 ? 4 : (kind == kMxf8f6f4 ? 1 : 2);
    mma.scales_a = decoder.address(4);
    mma.scales_b = decoder.address(5);
  }
  const std::vector<Value> disabled_rows = decoder.argument(4).bracket == '{' ? decoder.words(4) : std::vector<Value>{};
  decoder.run([=](Warp& warp, Lanes lanes) {
    for (const Value mask : disabled_rows) {
      if (warp.get(mask, first_lane(lanes)) != 0) fail(Fault::not_simulated, "disabled rows");
    }
    for (const int lane : Each(lanes)) mma.issue(warp, lane);
  });
  return true;
}

/// 32 rows of 16 bytes, into four columns of every quarter. Each block of a pair copies from its own shared memory.
bool decode_copy(Decoder& decoder) {
  decoder.expect({"32x128b", "warpx4"});
  decoder.run(
      [group = take_group(decoder), to = decoder.address(0), from = decoder.value(1, 8)](Warp& warp, Lanes lanes) {
        for (const int lane : Each(lanes)) {
          const SharedOperand source = tcgen05_operand(warp.get(from, lane), false, Format::ue8m0);
          warp.cluster.gpu.forms.insert(concat("tcgen05.cp from ", form_of(source)));
          const std::span<Block> pair = blocks_of_group(warp, group);
          const std::uint32_t ticket = start_tensor_work(warp, pair);
          Accessor reader = tensor_accessor(warp, lane, kRead | kAsyncProxy, ticket);
          Accessor writer = tensor_accessor(warp, lane, kWrite | kAnyProxy, ticket);
          for (Block& block : pair) {
            Row<std::array<std::uint32_t, 4>> rows;
            for (int row = 0; row < kLanes; ++row) {
              const std::uint32_t address = block.rank << kRankShift | source.address_of(row, 0);
              std::memcpy(&rows[row], reader.touch(Space::shared, address, kCellBytes), kCellBytes);
            }
            for (std::uint32_t i = 0; i < 4; ++i) {
              std::uint32_t* words = touch_column(writer, block, TensorAddress(to.at(warp, lane)).column + i);
              for (std::uint32_t row = 0; row < kRows; ++row) words[row] = rows[row % kLanes][i];
            }
          }
        }
      });
  return true;
}

/// One arrival, once the warp's work so far is over.
void commit(Warp& warp, int lane, std::uint32_t address) {
  Mbarrier* barrier = &use_mbarrier(warp, lane_bit(lane), address);
  const std::uint32_t ticket = start_tensor_work(warp, {});
  if (Block& owner = warp.cluster.block_at(address); &owner != &warp.block)
    Accessor(warp, lane_bit(lane), kWrite, ticket).oblige(owner);
  Clock known;
  warp.clock.release(lane_bit(lane), known);
  known.see({warp.engine, 1, warp.tensor_operations});
  const auto complete = [=] {
    barrier->gathering.join(known);
    signal(*barrier, 1, 0);
  };
  warp.cluster.completions.push_back({warp.cluster.access_by(warp, lane_bit(lane)), complete, &warp.engine});
}

bool decode_commit(Decoder& decoder) {
  decoder.expect({"mbarrier::arrive::one", "b64"});
  take_group(decoder);
  const bool multicasts = decoder.take("multicast::cluster");
  const Value mask = multicasts ? decoder.word(1) : Value{};
  decoder.take_space();  // Even a generic address counts only by its low half.
  decoder.run([=, where = decoder.address(0)](Warp& warp, Lanes lanes) {
    for (const int lane : Each(lanes)) {
      const auto address = static_cast<std::uint32_t>(where.at(warp, lane));
      if (!multicasts) commit(warp, lane, address);
      for (const int rank : Each(multicasts ? warp.get(mask, lane) & 0xFFFF : 0)) {
        commit(warp, lane, rank << kRankShift | (address & kSharedOffsetMask));
      }
    }
  });
  return true;
}

}  // namespace

bool decode_tcgen05(Decoder& decoder) {
  if (!decoder.is("tcgen05")) return false;
  if (decoder.take("mma")) return decode_product(decoder);
  if (decoder.take("cp")) return decode_copy(decoder);
  if (decoder.take("commit")) return decode_commit(decoder);
  // These make no machine instruction, and other people's kernels leave them out.
  if (decoder.take_one_of({"fence::before_thread_sync", "fence::after_thread_sync"}) < 0)
    return decode_tensor_memory(decoder);
  decoder.do_nothing();
  return true;
}

}  // namespace plumb::sim
