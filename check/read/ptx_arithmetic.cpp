#include <algorithm>

#include "read/ptx_lower.hpp"

namespace plumb::check {

Operand PtxLowering::source(size_t operand, size_t element) {
  if (element >= count(operand)) return {};
  const Atom& atom = operands_.atoms[operands_.list[operand].first + element];
  if (!atom.understood) return {};
  const Operand value = atom.name.empty() ? e_.constant(atom.value) : names_.find(atom.name, e_);
  if (atom.negated) return e_.invert(1, value);
  if (atom.name.empty()) return value;
  const int width = value.kind == Operand::kRegister ? e_.function().register_widths[value.index] : 64;
  return e_.offset(width, value, static_cast<int64_t>(atom.value));
}

uint32_t PtxLowering::target(size_t element) {
  if (element >= count(0) || bracket(0) == '[') return kNone;
  const Operand named = names_.find(operands_.atoms[element].name, e_);
  return named.kind == Operand::kRegister ? named.index : kNone;
}

void PtxLowering::clobber_targets() {
  for (size_t i = 0; i < count(0); ++i) e_.clobber(target(i));
}

void PtxLowering::lower() {
  switch (opcode_.family) {
    case PtxOpcode::kUnknown:
      if (count(memory_operand())) access(Use::kUnknown, opcode_.space, 2);
      return clobber_targets();
    case PtxOpcode::kOpaque:
      if (opcode_.name == "isspacep" && opcode_.has("shared::cluster"))
        return e_.emit(Op::kIsShared, 1, target(), source(1));
      return clobber_targets();
    case PtxOpcode::kNoEffect:
      return;
    case PtxOpcode::kBinary: {
      const Operand a = source(1), b = source(2);
      return e_.emit(opcode_.op, opcode_.type.width, target(), a, b);
    }
    case PtxOpcode::kMove:
      if (opcode_.name == "mapa") e_.function().maps_peers = true;
      return move();
    case PtxOpcode::kCompare:
      return compare();
    case PtxOpcode::kShuffle:
      return shuffle();
    case PtxOpcode::kElect:
      e_.clobber(target(0));
      return e_.assign(target(1), e_.value_of(source(1)).value_or(0) % (uint64_t{1} << 32) == UINT32_MAX
                                      ? Emitter::symbol(kElected)
                                      : Operand{});
    case PtxOpcode::kLoad:
    case PtxOpcode::kStore:
      return opcode_.has("async") || opcode_.has("bulk") ? asynchronous_store() : load_or_store();
    case PtxOpcode::kAtomic:
      return opcode_.has("async") ? asynchronous_store() : load_or_store();
    case PtxOpcode::kMatrix:
      return matrix();
    case PtxOpcode::kCopy:
      return !count(memory_operand()) ? copy_group() : opcode_.has("bulk") ? bulk_copy() : copy();
    case PtxOpcode::kMbarrier:
      return mbarrier();
    case PtxOpcode::kBarrier:
      return barrier();
    case PtxOpcode::kAddressed:
      return addressed();
    case PtxOpcode::kGridControl:
      if (opcode_.has("wait")) e_.sync(Sync::kGridWait);
      return;
    default:
      e_.assign(target(), arithmetic());
      for (size_t i = 1; i < count(0); ++i) e_.clobber(target(i));
  }
}

Operand PtxLowering::arithmetic() {
  const auto [width, is_signed, integer] = opcode_.type;
  switch (opcode_.family) {
    case PtxOpcode::kMultiply:
      return multiply();
    case PtxOpcode::kNegate:
      return e_.compute(Op::kSub, width, e_.constant(0), source(1));
    case PtxOpcode::kNot:
      return e_.invert(width, source(1));
    case PtxOpcode::kAbsolute:
      return e_.absolute(width, source(1));
    case PtxOpcode::kExtreme:
      return e_.extreme(opcode_.name == "min", width, is_signed, source(1), source(2));
    case PtxOpcode::kSelect:
      return e_.compute(Op::kSelect, width, source(3), source(1), source(2));
    case PtxOpcode::kConvert: {
      const Operand value = e_.extend(source(1), opcode_.source_type.width, width, opcode_.source_type.is_signed);
      return is_signed && width < 32 ? e_.extend(value, width, 64, true) : value;  // The register may be wider.
    }
    case PtxOpcode::kConvertAddress:
      // Only a shared address can lose sight of its variable, by passing through memory as 32 bits.
      if (opcode_.space != Space::kShared) return source(1);
      return e_.compute(opcode_.has("to") ? Op::kSub : Op::kAdd, width, source(1), Emitter::symbol(kWindow));
    case PtxOpcode::kExtract:
    case PtxOpcode::kInsert:
      return bit_field();
    case PtxOpcode::kPermute:
      return e_.permute(source(1), source(2), source(3));
    case PtxOpcode::kTruthTable: {
      const auto table = e_.value_of(source(4));
      return table ? e_.truth_table(*table, width, {source(1), source(2), source(3)}) : Operand{};
    }
    case PtxOpcode::kFunnelShift:
      return e_.funnel_shift(opcode_.has("l"), opcode_.has("wrap"), source(1), source(2), source(3));
    case PtxOpcode::kReduce:
      return opcode_.has("add") || opcode_.has("xor") ? Operand{} : e_.compute(Op::kShuffle, width, source(1));
    case PtxOpcode::kVote:
      if (!opcode_.has("all") && !opcode_.has("any")) return {};
      return e_.compute(opcode_.has("all") ? Op::kVoteAll : Op::kVoteAny, 1, source(1));
    default:
      return {};
  }
}

Operand PtxLowering::multiply() {
  auto [width, is_signed, integer] = opcode_.type;
  Operand a = source(1), b = source(2), product;
  const bool high = opcode_.has("hi");
  if (width <= 32 && (high || opcode_.has("wide"))) {
    a = e_.extend(a, width, 2 * width, is_signed);
    b = e_.extend(b, width, 2 * width, is_signed);
    product = e_.compute(Op::kMul, 2 * width, a, b);
    if (high) product = e_.with(Op::kShiftRight, 2 * width, product, width);
    if (!high) width *= 2;
  } else if (!high || !is_signed) {
    product = e_.compute(high ? Op::kMulHighUnsigned : Op::kMul, width, a, b);
  }
  return opcode_.name == "mad" ? e_.compute(Op::kAdd, width, product, source(3)) : product;
}

Operand PtxLowering::bit_field() {
  const auto [width, is_signed, integer] = opcode_.type;
  const bool insert = opcode_.family == PtxOpcode::kInsert;
  const uint64_t start = e_.value_of(source(2 + insert)).value_or(255) & 255;
  const uint64_t length = e_.value_of(source(3 + insert)).value_or(0) & 255;
  if (length == 0 || start + length > static_cast<uint64_t>(width)) return {};
  const uint64_t mask = UINT64_MAX >> (64 - length);
  if (insert) {
    const Operand field = e_.with(Op::kShiftLeft, width, e_.with(Op::kAnd, width, source(1), mask), start);
    return e_.compute(Op::kOr, width, field, e_.with(Op::kAnd, width, source(2), ~(mask << start)));
  }
  const Operand shifted = e_.with(Op::kShiftRight, width, source(1), start);
  return is_signed ? e_.extend(shifted, static_cast<int>(length), width, true)
                   : e_.with(Op::kAnd, width, shifted, mask);
}

void PtxLowering::move() {
  const int width = opcode_.type.width;
  if (opcode_.vector > 1 || count(0) > 4 || count(1) > 4 || (width < 16 && count(0) + count(1) > 2)) {
    return clobber_targets();
  }
  if (count(0) > 1) {
    const Operand whole = source(1);
    for (size_t i = 0; i < count(0); ++i) {
      const size_t part = width / count(0);
      e_.assign(target(i),
                e_.compute(Op::kResize, static_cast<int>(part), e_.with(Op::kShiftRight, width, whole, i * part)));
    }
  } else if (count(1) == 2) {
    e_.assign(target(), e_.compute(Op::kPack, width, source(1, 0), source(1, 1)));
  } else if (count(1) == 4) {
    const Operand low = e_.compute(Op::kPack, width / 2, source(1, 0), source(1, 1));
    e_.assign(target(),
              e_.compute(Op::kPack, width, low, e_.compute(Op::kPack, width / 2, source(1, 2), source(1, 3))));
  } else {
    e_.assign(target(), source(1));
  }
}

void PtxLowering::compare() {
  Operand holds = e_.compare(opcode_.relation, opcode_.type.width, opcode_.type.is_signed, source(1), source(2));
  Operand fails = count(0) > 1 ? e_.invert(1, holds) : Operand{};
  if (opcode_.op != Op::kOpaque) {
    holds = e_.compute(opcode_.op, 1, holds, source(3));
    if (fails) fails = e_.compute(opcode_.op, 1, fails, source(3));
  }
  e_.assign(target(0), holds);
  e_.assign(target(1), fails);
}

void PtxLowering::shuffle() {
  const bool by_lane = opcode_.has("idx") && e_.value_of(source(3)).value_or(31) == 31;
  e_.assign(target(0), e_.compute(Op::kShuffle, 32, source(1), by_lane ? source(2) : Operand{}));
  e_.clobber(target(1));
}

}  // namespace plumb::check
