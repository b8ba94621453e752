// ld, st, ldmatrix and stmatrix.
#include <cstring>

#include "isa/ordering.hpp"

namespace plumb::sim {
namespace {

constexpr std::uint32_t kWidestAccess = 32;

struct Transfer {
  [[nodiscard]] std::uint32_t bytes() const { return type.bytes() * registers.size(); }

  Space space;
  Ordering ordering;
  Type type;  // Unsigned, if the instruction's is real.
  Address address;
  std::vector<Value> registers;
};

/// Of the lanes that follow the first, those that read the same address knowing the same.
Lanes run_of_readers(const Transfer& load, const Warp& warp, Lanes lanes, std::uint64_t address) {
  Lanes run = 0;
  for (const int lane : Each(lanes)) {
    if (load.address.at(warp, lane) != address) break;
    run |= lane_bit(lane);
  }
  return run;
}

template <class Element>
void load(const Transfer& transfer, Warp& warp, Lanes lanes) {
  const std::uint32_t bytes = transfer.bytes();
  Accessor accessor(warp, lanes, transfer.ordering.is_strong ? kRead | kStrong : kRead);
  for (Lanes left = lanes, readers = 0; left != 0; left &= ~readers) {
    const int first = first_lane(left);
    const std::uint64_t address = transfer.address.at(warp, first);
    const bool is_private = transfer.space == Space::local || space_of(address) == Space::local;
    readers = is_private ? lane_bit(first)
                         : run_of_readers(transfer, warp, left & accessor.lanes_with_same_clock(first), address);
    accessor.become_each_of(readers);
    require_aligned(address, bytes);
    const std::byte* memory = accessor.touch(transfer.space, address, bytes);
    for (const Value target : transfer.registers) {
      Element element;
      std::memcpy(&element, memory, sizeof element);
      memory += sizeof element;
      const std::uint64_t value = transfer.type.extend(element);
      for (const int lane : Each(readers)) warp.set(target, lane, value);
    }
  }
}

template <class Element>
void store(const Transfer& transfer, Warp& warp, Lanes lanes) {
  const std::uint32_t bytes = transfer.bytes();
  Accessor accessor(warp, lanes, transfer.ordering.is_strong ? kWrite | kStrong : kWrite);
  for (const int lane : Each(lanes)) {
    const std::uint64_t address = transfer.address.at(warp, lane);
    Element elements[kWidestAccess / sizeof(Element)];
    for (std::size_t i = 0; i < transfer.registers.size(); ++i) elements[i] = warp.get(transfer.registers[i], lane);
    accessor.become(lane_bit(lane));
    require_aligned(address, bytes);
    std::memcpy(accessor.touch(transfer.space, address, bytes, elements), elements, bytes);
  }
}

template <class Element>
bool bind_transfer(Decoder& decoder, const Transfer& transfer) {
  const auto access = decoder.is("ld") ? load<Element> : store<Element>;
  decoder.run([=, is_load = decoder.is("ld")](Warp& warp, Lanes lanes) {
    if (!transfer.ordering.is_strong) return access(transfer, warp, lanes);
    for (const int lane : Each(lanes)) {
      const std::uint64_t address = transfer.address.at(warp, lane);
      access(transfer, warp, lane_bit(lane));
      is_load ? acquire_at(warp, lane, transfer.space, address)
              : release_at(warp, lane, transfer.space, address, transfer.ordering);
    }
  });
  return true;
}

bool decode_transfer(Decoder& decoder) {
  const int where = decoder.is("ld") ? 1 : 0;
  const Space space = decoder.take_space();
  const Type type = decoder.take_type();
  const Transfer transfer{.space = decoder.term(where).kind == Term::Kind::local ? Space::local : space,
                          .ordering = take_ordering(decoder),
                          .type = type.is_real() ? Type{Type::Kind::unsigned_integer, 8 * type.bytes()} : type,
                          .address = decoder.address(where),
                          .registers = decoder.list(1 - where)};
  decoder.take_one_of({"v2", "v4", "v8"});
  decoder.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.take_one_of({"nc", "weak"});
  while (!decoder.take_prefixed("L1::").empty() || !decoder.take_prefixed("L2::").empty()) {
  }
  if (transfer.bytes() > kWidestAccess) decoder.refuse();
  if (type.bytes() == 1) return bind_transfer<std::uint8_t>(decoder, transfer);
  if (type.bytes() == 2) return bind_transfer<std::uint16_t>(decoder, transfer);
  return type.bytes() == 4 ? bind_transfer<std::uint32_t>(decoder, transfer)
                           : bind_transfer<std::uint64_t>(decoder, transfer);
}

/// 8 x 8 elements of 16 bits. Row after row, that is also a register of each lane.
using Matrix = std::array<std::uint16_t, 64>;

Matrix transposed(const Matrix& matrix) {
  Matrix result;
  for (int i = 0; i < 64; ++i) result[i] = matrix[i % 8 * 8 + i / 8];
  return result;
}

/// The access to a row is put down to the lane that gives its address.
bool decode_matrix_transfer(Decoder& decoder) {
  const bool is_load = decoder.is("ldmatrix"), transposes = decoder.take("trans");
  decoder.expect({"sync", "aligned", "m8n8", "b16"});
  decoder.take_one_of({"x1", "x2", "x4"});
  decoder.converge();
  decoder.run([=, space = decoder.take_space(), rows = decoder.address(int{is_load}),
               registers = decoder.words(int{!is_load})](Warp& warp, Lanes lanes) {
    if (lanes != kAllLanes) fail(Fault::illegal, "it needs all 32 threads");
    Accessor accessor(warp, lanes, is_load ? kRead : kWrite);
    const Row<std::uint64_t> bases = warp.read_any(rows.base);
    for (std::size_t i = 0; i < registers.size(); ++i) {
      Row<std::uint32_t>& words = warp.row<std::uint32_t>(registers[i]);
      auto matrix = std::bit_cast<Matrix>(words);
      if (transposes && !is_load) matrix = transposed(matrix);
      for (std::size_t row = 0; row < 8; ++row) {
        const std::uint64_t address = bases[8 * i + row] + rows.offset;
        accessor.become(lane_bit(8 * i + row));
        require_aligned(address, kCellBytes);
        std::uint16_t* line = &matrix[8 * row];
        std::byte* memory = accessor.touch(space, address, kCellBytes, is_load ? nullptr : line);
        is_load ? std::memcpy(line, memory, kCellBytes) : std::memcpy(memory, line, kCellBytes);
      }
      if (is_load) words = std::bit_cast<Row<std::uint32_t>>(transposes ? transposed(matrix) : matrix);
    }
  });
  return true;
}

}  // namespace

bool decode_load_store(Decoder& decoder) {
  if (decoder.is("ld") || decoder.is("st")) return decode_transfer(decoder);
  return (decoder.is("ldmatrix") || decoder.is("stmatrix")) && decode_matrix_transfer(decoder);
}

}  // namespace plumb::sim
