#include <algorithm>
#include <charconv>

#include "read/sass_lower.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr uint16_t kTensorMapAlignment = 64;

// Bulk and tensor copies keep the mbarrier in the register after the shared address.
SassOperand next_register(const SassOperand& memory) {
  return {.kind = SassOperand::kRegister, .reg = memory.reg != kZeroRegister ? memory.reg : memory.uniform};
}

}  // namespace

const SassOperand& SassLowering::memory(int nth) const {
  for (const SassOperand& operand : line_.operands) {
    if (operand.kind == SassOperand::kMemory && nth-- == 0) return operand;
  }
  return input(inputs_.size());
}

int SassLowering::access_bytes() const {
  for (const std::string_view modifier : line_.modifiers) {
    if (modifier.size() < 2 || (modifier.back() > '9')) continue;
    if (is_one_of(modifier, "U8 S8")) return 1;
    if (is_one_of(modifier, "U16 S16")) return 2;
    if (is_one_of(modifier, "64 U64 S64 F64 F32x2 F16x4 BF16x4")) return 8;
    if (is_one_of(modifier, "128 F32x4 F16x8 BF16x8")) return 16;
    if (modifier == "256") return 32;
  }
  return 4;
}

Space SassLowering::space() const {
  const char suffix = line_.opcode.back();
  if (suffix == 'G' || line_.opcode == "LDGMC") return Space::kGlobal;
  return suffix == 'S' ? Space::kShared : suffix == 'L' ? Space::kLocal : Space::kGeneric;
}

// A number of bits, alone or after a type, that access_bytes() does not know.
bool SassLowering::has_unknown_size() const {
  return std::ranges::any_of(line_.modifiers, [](std::string_view modifier) {
    const size_t digits = modifier.find_first_of("0123456789");
    if (digits == std::string_view::npos || modifier.back() > '9') return false;
    const std::string_view type = modifier.substr(0, digits);
    return (type.empty() || is_one_of(type, "U S F BF")) &&
           !is_one_of(modifier.substr(digits), "8 16 32 64 128 256 16x2 16x4 16x8 32x2 32x4");
  });
}

void SassLowering::access(Access site, int nth, Operand data) {
  const SassOperand& operand = memory(nth);
  if (site.use <= Use::kAtomic && has_unknown_size()) {
    std::string name(line_.opcode);
    for (const std::string_view modifier : line_.modifiers) name.append(".").append(modifier);
    site.unknown = note_unknown(name);
  }
  Operand high;
  if (site.space == Space::kGlobal && operand.narrow) {
    const Operand base = pair({.kind = SassOperand::kRegister, .reg = operand.uniform});
    high = e_->high_word(e_->compute(
        Op::kAdd, 64, base, e_->extend(plain({.kind = SassOperand::kRegister, .reg = operand.reg}), 32, 64, false)));
  } else if ((site.space == Space::kGeneric || site.space == Space::kGlobal) && operand.kind == SassOperand::kMemory) {
    const bool uniform = operand.narrow || operand.reg == kZeroRegister;
    high = plain({.kind = SassOperand::kRegister, .reg = uniform ? operand.uniform : operand.reg}, 1);
  }
  e_->access(site, address(operand), high, data);
}

void SassLowering::load() {
  const int bytes = access_bytes();
  access({.use = Use::kLoad,
          .space = space(),
          .alignment = static_cast<uint16_t>(bytes),
          .noncoherent = line_.has("CONSTANT"),
          .strong = line_.has("STRONG")});
  if (line_.has("S8") || line_.has("S16"))
    return set_result(e_->extend(e_->compute(Op::kLoad, 8 * bytes), 8 * bytes, 32, true));
  for (int offset = 0; offset < bytes; offset += 4) {
    if (offset == 16) result_ = input(0).kind == SassOperand::kRegister ? &input(0) : nullptr;  // 32 bytes name two.
    e_->emit(Op::kLoad, 8 * std::min(bytes, 4), result(offset % 16 / 4), {}, {}, {}, offset);
  }
  e_->clobber(predicate_result(0));
}

void SassLowering::load_constant() {
  if (input(0).kind != SassOperand::kBank) return opaque();
  const int bytes = std::min(access_bytes(), 16);
  Operand words[4];
  for (int i = 0; 4 * i < bytes; ++i) words[i] = bank_word(input(0), i, bytes, i == 0);
  if (line_.has("S8") || line_.has("S16")) words[0] = e_->extend(words[0], 8 * bytes, 32, true);
  for (int i = 0; 4 * i < bytes; ++i) e_->assign(result(i), words[i]);
}

void SassLowering::store() {
  const int bytes = access_bytes();
  const SassOperand& data = input(1);
  // A function saves its caller's registers before it writes them. Those below R16 are its own arguments.
  const bool saves = !e_->function().kernel && memory().reg == 1 && data.kind == SassOperand::kRegister &&
                     (data.reg >= 16 || data.reg == 2) && data.reg < kZeroRegister && !written_[data.reg];
  access({.use = Use::kStore,
          .space = space(),
          .alignment = static_cast<uint16_t>(bytes),
          .spill = saves || contains(line_.annotation, "Spill"),
          .strong = line_.has("STRONG")},
         0, word(data));
  if (space() != Space::kLocal && space() != Space::kGeneric) return;
  for (int offset = 0; offset < bytes; offset += 4) {
    e_->emit(Op::kStore, 8 * std::min(bytes, 4), kNone, offset < 16 ? word(data, offset / 4) : Operand{}, {}, {},
             offset);
  }
}

void SassLowering::atomic() {
  const int bytes = access_bytes();
  if (line_.has("ARRIVE")) {  // An mbarrier before sm_90.
    access({.use = Use::kMbarrier, .space = Space::kShared, .alignment = 8});
    return opaque();
  }
  access({.use = Use::kAtomic,
          .space = space(),
          .alignment = static_cast<uint16_t>(bytes),
          .blind_exchange = line_.has("EXCH") && result() == kNone},
         0, value(1));
  for (int offset = 0; offset < bytes; offset += 4) e_->emit(Op::kLoad, 32, result(offset / 4), {}, {}, {}, offset);
  e_->clobber(predicate_result(0));
}

void SassLowering::query_space() {
  const SassOperand& operand = memory();
  if (!line_.has("D") || operand.uniform != kUniformZero || result() != kNone) return opaque();
  const SassOperand pointer{.kind = SassOperand::kRegister, .reg = operand.reg};
  e_->emit(Op::kIsShared, 1, predicate_result(0), plain(pointer), plain(pointer, 1));
}

// The hardware aligns these, but they can come too early like any other access.
void SassLowering::texture() {
  const bool writes = is_one_of(line_.opcode, "SUST SURED SUATOM");
  e_->access({.use = writes ? Use::kStore : Use::kLoad, .space = Space::kGlobal, .alignment = 1}, {});
  opaque();
}

void SassLowering::matrix() {
  const int matrices = line_.has("4") ? 4 : line_.has("2") ? 2 : 1;
  const int words = line_.has("MT1616") ? 2 * matrices : matrices;
  access({.use = line_.opcode == "LDSM" ? Use::kMatrixLoad : Use::kMatrixStore,
          .space = Space::kShared,
          .alignment = 16,
          .lanes = static_cast<uint8_t>(8 * words)});
  for (int i = 0; i < words; ++i) e_->clobber(result(i));
}

void SassLowering::copy() {
  const auto bytes = static_cast<uint16_t>(access_bytes());
  access({.use = Use::kCopyDestination, .space = Space::kShared, .alignment = bytes});
  // With its own predicate false the copy only writes zeros.
  if (!conditions_.empty())
    e_->set_guard(e_->compute(Op::kAnd, 1, condition(0), e_->guard() ? e_->guard() : e_->constant(1)));
  access({.use = Use::kCopySource,
          .space = Space::kGlobal,
          .alignment = bytes,
          .padded = line_.has("ZFILL"),
          .may_be_empty = !conditions_.empty()},
         1);
}

void SassLowering::signal(Operand bytes, Operand source) {
  const Operand barrier = plain(next_register(memory()), 1);
  e_->access({.use = Use::kMbarrier, .space = Space::kShared, .alignment = 8}, barrier);
  e_->sync(Sync::kMbarrierComplete, barrier, bytes, source);
}

// The high half may hold a multicast mask.
void SassLowering::bulk_size(size_t i, uint16_t unit) {
  e_->access({.use = Use::kCopySize, .alignment = unit, .in_units = true}, e_->with(Op::kAnd, 32, value(i), 0xffff));
}

void SassLowering::bulk_copy() {
  const auto side = [&](size_t i) {
    return i < line_.modifiers.size() && line_.modifiers[i] == "S" ? Space::kShared : Space::kGlobal;
  };
  const Operand bytes = e_->with(Op::kMul, 32, e_->with(Op::kAnd, 32, value(2), 0xffff), 16);
  // A copy within the cluster ends on an mbarrier, and is in no group.
  access({.use = Use::kCopyDestination, .space = side(0), .alignment = 16, .bulk = true}, 0, bytes);
  access({.use = Use::kCopySource,
          .space = side(1),
          .alignment = 16,
          .strong = side(0) == side(1),
          .bulk = true,
          .outbound = true},
         1, bytes);
  bulk_size(2, 16);
  if (side(0) == Space::kShared) signal(bytes, address(memory(1)));
}

void SassLowering::tensor_copy() {
  const bool load = line_.opcode == "UTMALDG";
  access({.use = load ? Use::kTensorLoad : Use::kTensorStore, .alignment = kTensorMapAlignment}, 1);
  access({.use = Use::kTensorTile, .space = Space::kShared, .alignment = 128, .bulk = true, .outbound = !load});
  // The coordinates follow the tile's address and, in a load, the mbarrier's.
  e_->access({.use = Use::kBoxStart, .alignment = 16}, plain(next_register(memory()), load ? 2 : 1));
  if (load) signal({}, address(memory(1)));
}

void SassLowering::cache_control() {
  if (memory().kind != SassOperand::kMemory) return;
  if (line_.opcode.starts_with("UTMA")) {
    access({.use = Use::kTensorMap, .alignment = kTensorMapAlignment}, line_.opcode == "UTMAPF" ? 1 : 0);
  } else if (line_.opcode == "UBLKPF") {
    access({.use = Use::kCacheHint, .space = Space::kGlobal, .alignment = 16});
    bulk_size(1, 16);
  } else if (line_.has("RML2") || line_.has("DML2")) {
    access({.use = line_.has("RML2") ? Use::kStore : Use::kCacheHint, .space = Space::kGlobal, .alignment = 128});
  }
}

void SassLowering::asynchronous_store() {
  if (line_.opcode == "UMEMSETS") {
    access({.use = Use::kCopyDestination, .space = Space::kShared, .alignment = 8, .strong = true});
    return bulk_size(2, 8);
  }
  const int bytes = line_.opcode == "UGETNEXTWORKID" ? 16 : access_bytes();
  access({.use = Use::kStore, .space = Space::kShared, .alignment = static_cast<uint16_t>(bytes), .strong = true});
  signal({}, {});
}

// st.async and red.async on global memory.
void SassLowering::uniform_store() {
  access({.use = line_.opcode == "USTGR" ? Use::kStore : Use::kAtomic,
          .space = Space::kGlobal,
          .alignment = static_cast<uint16_t>(access_bytes())});
}

void SassLowering::mbarrier() {
  if (memory().kind != SassOperand::kMemory) return opaque();
  access({.use = Use::kMbarrier, .space = Space::kShared, .alignment = 8});
  const Operand barrier = address(memory()), data = value(1);
  if (line_.has("PHASECHK")) {
    return e_->sync(Sync::kMbarrierTest, barrier, e_->with(Op::kShiftRight, 32, data, 31), {}, predicate_result(0));
  }
  if (line_.has("EXCH")) {  // The word holds twice the distance of the count from 2^20.
    e_->sync(Sync::kMbarrierInit, barrier,
             e_->compute(Op::kSub, 32, e_->constant(1U << 20), e_->with(Op::kShiftRight, 32, data, 1)));
  }
  if (line_.has("ARRIVE")) {
    // In AxTy, x counts arrivals and y bytes; R and X take the register. With no suffix it is A1TR.
    const bool no_bytes = line_.has("A1T0") || line_.has("ART0"),
               no_arrival = line_.has("A0TR") || line_.has("A0TX") || line_.has("A0T1");
    if (!no_bytes && !line_.has("A0T1"))
      e_->sync(line_.has("A0TX") ? Sync::kMbarrierComplete : Sync::kMbarrierExpect, barrier, data);
    if (!no_arrival) e_->sync(Sync::kMbarrierArrive, barrier, line_.has("ART0") ? data : e_->constant(1));
  }
  for (int i = 0; i < 2; ++i) e_->emit(Op::kToken, 32, result(i));
}

void SassLowering::mbarrier_arrive() {
  access({.use = Use::kMbarrier, .space = Space::kShared, .alignment = 8});
  if (line_.opcode == "ARRIVES") e_->sync(Sync::kSignalCopies);
  if (!line_.has("TRANSCNT")) e_->sync(Sync::kMbarrierArrive, address(memory()), e_->constant(1));
}

// Both kinds of group are counted on a scoreboard, and a wait does not say which it is for.
void SassLowering::copy_groups() {
  if (line_.opcode != "DEPBAR") return e_->sync(line_.opcode == "LDGDEPBAR" ? Sync::kCommitCopies : Sync::kCommitBulk);
  const Operand left = e_->constant(input(1).kind == SassOperand::kNumber ? input(1).value : 0);
  e_->sync(Sync::kWaitCopies, left);
  e_->sync(Sync::kWaitBulk, left);
}

void SassLowering::fence() {
  if (line_.has("ASYNC") && !line_.has("G") && !line_.has("T")) e_->sync(Sync::kProxyFence);
}

// wgmma names one pair of descriptors, of which A's is unused if A is in registers. tcgen05 names each.
void SassLowering::tensor_core() {
  const bool paired = line_.opcode.ends_with("GMMA");
  for (const SassOperand* operand : inputs_) {
    uint32_t number = 0;
    const std::string_view name = operand->name;
    if (!name.starts_with("gdesc[UR") ||
        std::from_chars(name.data() + 8, name.data() + name.size(), number).ec != std::errc{} ||
        number >= kZeroRegister)
      continue;
    const SassOperand first{.kind = SassOperand::kRegister, .reg = kFirstUniform + number};
    if (!paired || operand == inputs_[0]) e_->matrix_operand(plain(first));
    if (paired) e_->matrix_operand(plain(first, 2));
  }
  if (paired) opaque();
}

void SassLowering::barrier() {
  const auto operand = [&](size_t i) {
    const bool present = i < line_.operands.size() && line_.operands[i].kind != SassOperand::kPredicate;
    return present ? word(line_.operands[i]) : Operand{};
  };
  Operand count = operand(1);
  // One register for both holds the count in its high half.
  if (count.kind == Operand::kRegister && line_.operands[0].reg == line_.operands[1].reg)
    count = e_->with(Op::kShiftRight, 32, count, 16);
  e_->sync(line_.has("ARV") ? Sync::kBarrierArrive : Sync::kBarrierSync, e_->with(Op::kAnd, 32, operand(0), 15), count);
}

void SassLowering::synchronise() {
  const std::string_view opcode = line_.opcode;
  if (opcode == "WARPSYNC" && !line_.has("ALL") && !line_.operands.empty())
    return e_->sync(Sync::kWarpSync, word(line_.operands[0]));
  e_->sync(opcode == "ACQBULK"        ? Sync::kGridWait
           : opcode == "UCGABAR_ARV"  ? Sync::kClusterArrive
           : opcode == "UCGABAR_WAIT" ? Sync::kClusterWait
                                      : Sync::kWarpSync);
}

}  // namespace plumb::check
