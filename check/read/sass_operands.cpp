// Which handler an opcode has, and how its operands are read and written.
#include <algorithm>
#include <charconv>
#include <utility>

#include "read/sass_lower.hpp"
#include "read/words.hpp"

namespace plumb::check {

SassLowering::Handler SassLowering::handler(std::string_view opcode) {
  using S = SassLowering;
  static const auto kHandlers = [] {
    const std::pair<Handler, std::string_view> rows[] = {
        {&S::move, "MOV UMOV MOV32I"},
        {&S::half_constant, "HFMA2"},
        {&S::add, "IADD3 UIADD3 IADD UIADD VIADD UVIADD IADD32I"},
        {&S::multiply_add, "IMAD UIMAD IMUL UIMUL"},
        {&S::shift_add, "LEA ULEA"},
        {&S::logic, "LOP3 ULOP3"},
        {&S::predicate_logic, "PLOP3 UPLOP3"},
        {&S::shift, "SHF USHF"},
        {&S::select, "SEL USEL FSEL"},
        {&S::compare, "ISETP UISETP"},
        {&S::extreme, "IMNMX UIMNMX VIMNMX UVIMNMX VIMNMX3 VIADDMNMX"},
        {&S::absolute, "IABS UIABS"},
        {&S::permute, "PRMT UPRMT"},
        {&S::extend, "SGXT USGXT"},
        {&S::special_register, "S2R S2UR CS2R CS2UR"},
        {&S::to_uniform, "R2UR"},
        {&S::shuffle, "SHFL"},
        {&S::reduce, "REDUX CREDUX"},
        {&S::vote, "VOTE VOTEU"},
        {&S::elect, "ELECT"},
        {&S::pack_predicates, "P2R UP2UR"},
        {&S::unpack_predicates, "R2P UR2UP"},
        {&S::load, "LD LDG LDS LDL LDGMC"},
        {&S::load_constant, "LDC ULDC LDCU"},
        {&S::store, "ST STG STS STL"},
        {&S::atomic, "ATOM ATOMG ATOMS RED REDG"},
        {&S::query_space, "QSPC"},
        {&S::texture, "TEX TLD TLD4 TXD SULD SUST SURED SUATOM"},
        {&S::matrix, "LDSM STSM"},
        {&S::copy, "LDGSTS"},
        {&S::bulk_copy, "UBLKCP UBLKRED"},
        {&S::tensor_copy, "UTMALDG UTMASTG UTMAREDG"},
        {&S::cache_control, "UTMAPF UBLKPF UTMACCTL CCTL"},
        {&S::asynchronous_store, "STAS REDAS UGETNEXTWORKID UMEMSETS"},
        {&S::uniform_store, "USTGR UREDGR"},
        {&S::mbarrier, "SYNCS"},
        {&S::mbarrier_arrive, "ARRIVES UTCBAR"},
        {&S::copy_groups, "LDGDEPBAR UTMACMDFLUSH DEPBAR"},
        {&S::fence, "FENCE"},
        {&S::tensor_core, "HGMMA IGMMA QGMMA BGMMA UTCHMMA UTCIMMA UTCQMMA UTCOMMA UTCCP"},
        {&S::barrier, "BAR"},
        {&S::synchronise, "ACQBULK WARPSYNC BSYNC UCGABAR_ARV UCGABAR_WAIT"},
        {&S::nothing,
         "NOP BSSY BREAK YIELD MEMBAR ERRBAR CGAERRBAR PREEXIT NANOSLEEP ENDCOLLECTIVE "
         "WARPGROUP WARPGROUPSET UVIRTCOUNT CCTLL CCTLT UCCTL PMTRIG R2B STTM STT "
         "UTCSHIFT ACQSHMINIT USETSHMSZ SETCTAID SETLMEMBASE"},
        {&S::opaque,
         "FADD FADD2 FADD32I FMUL FMUL2 FMUL32I FFMA FFMA2 FFMA32I FMNMX FMNMX3 FSET FSETP FCHK FRND FSWZADD FHADD "
         "FHFMA MUFU DADD DMUL DFMA DSETP DMNMX HADD2 HMUL2 HSET2 HSETP2 HMNMX2 VHMNMX HADD2_32I HMUL2_32I HFMA2_32I "
         "F2F F2I I2F I2I F2FP F2IP I2FP I2IP HMMA IMMA DMMA BMMA QMMA QMUL4 OMMA MOVM LDTM LDT "
         "POPC UPOPC FLO UFLO BREV UBREV BMSK UBMSK IDP IDP4A VABSDIFF VABSDIFF4 MATCH B2R BMOV LEPC ULEPC RPCMOV "
         "USETMAXREG UTCATOMSWS UCLEA GETLMEMBASE TXQ TMML SUQUERY UFADD UFMUL UFFMA "
         "UFMNMX UFSEL UFSET UFSETP UFRND UF2F UF2FP UF2I UF2IP UI2F UI2FP UI2I UI2IP UHADD2 UHMUL2 UHFMA2"},
    };
    std::unordered_map<std::string_view, Handler> table;
    for (auto [function, names] : rows) {
      while (!names.empty()) table[take_until(names, ' ')] = function;
    }
    return table;
  }();
  const auto found = kHandlers.find(opcode);
  return found == kHandlers.end() ? nullptr : found->second;
}

void SassLowering::begin_function(Emitter& emitter, uint32_t parameter_base, std::span<const uint32_t> bank_2) {
  e_ = &emitter;
  parameter_base_ = parameter_base;
  bank_2_ = bank_2;
  looked_up_ = kNone;
  literals_.assign(kUniformTrue + 1, -1);
  divisors_.assign(kUniformTrue + 1, {});
  written_.assign(kUniformTrue + 1, false);
  for (uint32_t reg = 0; reg <= kUniformTrue; ++reg) e_->add_register(reg < kFirstPredicate ? 32 : 1);
}

bool SassLowering::begin_line() {
  const SassOperand& guard = line_.guard;
  if (guard.kind != SassOperand::kPredicate) return true;
  if (guard.reg == kTrue || guard.reg == kUniformTrue) return !guard.inverted;
  // A copy, since the instruction may write the predicate that guards it.
  const bool per_warp = guard.reg >= kFirstUniformPredicate;
  e_->set_guard({}, per_warp);
  e_->set_guard(e_->with(Op::kXor, 1, Emitter::reg(guard.reg), guard.inverted), per_warp);
  return true;
}

// Returns what Access::unknown holds for it.
uint16_t SassLowering::note_unknown(const std::string& name) {
  std::vector<std::string>& names = module_.unknown_opcodes;
  auto found = std::ranges::find(names, name);
  if (found == names.end()) found = names.insert(found, name);
  return std::min<size_t>(found - names.begin() + 1, UINT16_MAX);
}

void SassLowering::lower() {
  sort_operands();
  const uint32_t first = e_->position();
  const Operand divisor = track_reciprocal();
  const Handler function = handler(line_.opcode);
  const bool looks_up = function == &SassLowering::load_constant && track_lookup();
  if (!function) {
    const uint16_t unknown = note_unknown(std::string(line_.opcode));
    if (memory().kind == SassOperand::kMemory) access({.use = Use::kUnknown, .alignment = 2, .unknown = unknown});
  }
  (this->*(function ? function : &SassLowering::opaque))();
  const int64_t literal =
      function == &SassLowering::move || function == &SassLowering::load_constant ? literal_of(input(0)) : -1;
  for (uint32_t i = first; i < e_->position(); ++i) {
    const uint32_t reg = e_->function().code[i].result;
    if (reg >= written_.size()) continue;
    written_[reg] = true;
    divisors_[reg] = reg == result() ? divisor : Operand{};
    literals_[reg] = reg == result() && !e_->guard() ? literal : -1;
    if (reg == looked_up_) looked_up_ = kNone;
  }
  if (looks_up) looked_up_ = result();
}

// A number, or an offset in the address table. Unoptimised code moves the offset into a register first.
int64_t SassLowering::literal_of(const SassOperand& operand) const {
  if (operand.kind == SassOperand::kNumber) return operand.value;
  if (operand.kind == SassOperand::kRegister) return operand.reg == kZeroRegister ? 0 : literals_[operand.reg];
  if (operand.kind != SassOperand::kBank || operand.bank != 4 || operand.uniform != kUniformZero) return -1;
  const int64_t index = operand.reg == kZeroRegister ? 0 : literals_[operand.reg];
  return index < 0 ? -1 : index % 65536 + operand.value % 65536;
}

std::string SassLowering::callee_in(const SassOperand& operand) const {
  const auto entry = cubin_.address_table.find(literal_of(operand));
  return entry == cubin_.address_table.end() ? "" : entry->second;
}

// Returns whether this load of a constant indexes one of the compiler's tables.
bool SassLowering::track_lookup() {
  SassOperand entry = input(0);
  const uint64_t start = static_cast<uint64_t>(std::exchange(entry.value, 0)) / 4;
  const bool indexed = entry.reg != kZeroRegister || entry.uniform != kUniformZero;
  if (entry.kind != SassOperand::kBank || entry.bank != 2 || !indexed || e_->guard() || start >= bank_2_.size())
    return false;
  const uint32_t index = e_->add_register(32);
  e_->assign(index, e_->with(Op::kShiftRight, 32, address(entry), 2));
  lookup_ = {Emitter::reg(index), bank_2_.subspan(start)};
  return true;
}

SassLowering::TableLookup SassLowering::lookup_in(const SassOperand& operand) const {
  return operand.kind == SassOperand::kRegister && operand.reg == looked_up_ ? lookup_ : TableLookup{};
}

void SassLowering::sort_operands() {
  predicate_results_.clear();
  inputs_.clear();
  conditions_.clear();
  result_ = nullptr;
  auto next = line_.operands.begin();
  const auto end = line_.operands.end();
  const auto take_predicate_results = [&] {
    while (next != end && next->kind == SassOperand::kPredicate && predicate_results_.size() < 2) {
      predicate_results_.push_back(&*next++);
    }
  };
  take_predicate_results();
  const bool only_predicates = contains(line_.opcode, "SETP") || line_.opcode == "FCHK";
  if (next != end && next->kind == SassOperand::kRegister && !only_predicates) {
    result_ = &*next++;
    if (!line_.opcode.starts_with("VOTE")) take_predicate_results();
  }
  for (; next != end; ++next) (next->kind == SassOperand::kPredicate ? conditions_ : inputs_).push_back(&*next);
}

const SassOperand& SassLowering::input(size_t i) const {
  static const SassOperand kMissing;
  return i < inputs_.size() ? *inputs_[i] : kMissing;
}

Operand SassLowering::condition(size_t i) { return i < conditions_.size() ? word(*conditions_[i]) : Operand{}; }

Operand SassLowering::variable(std::string_view name) {
  const auto [entry, added] = variables_.try_emplace(std::string(name), kNone);
  if (const auto known = cubin_.variables.find(entry->first); added && known != cubin_.variables.end()) {
    entry->second = module_.symbols.size();
    module_.symbols.push_back(known->second);
  }
  return entry->second == kNone ? Operand{} : Emitter::symbol(entry->second);
}

// What the driver keeps in constant bank 0, ahead of the parameters. A window's low word is zero.
Operand SassLowering::driver_slot(int64_t offset) {
  const int arch = arch_number(module_.arch);
  const auto is = [&](int ampere, int hopper, int blackwell) {
    return offset == (arch < 90 ? ampere : arch < 100 ? hopper : blackwell);
  };
  for (int axis = 0; axis < 3; ++axis) {
    if (is(4 * axis, 4 * axis, 0x360 + 4 * axis)) return Emitter::symbol(kBlockSizeX + axis);
    if (is(12 + 4 * axis, 12 + 4 * axis, 0x370 + 4 * axis)) return Emitter::symbol(kGridSizeX + axis);
  }
  if (is(0x28, 0x28, 0x37c)) return Emitter::symbol(kStack);
  if (is(0x18, 0x18, -1) || is(0x20, 0x20, 0x2f8)) return e_->constant(0);
  if (is(0x40, -1, -1)) return Emitter::symbol(kParameterBank);
  if (is(-1, 0x198, 0x348)) return e_->offset(32, Emitter::symbol(kParameterBank), parameter_base_);
  if (is(0x50, 0xd0, 0x120)) return Emitter::symbol(kConstantBank);
  if (is(0x1c, 0x1c, -1) || is(0x24, 0x24, 0x2fc) || is(0x44, 0x19c, 0x34c) || is(0x54, 0xd4, 0x124)) {
    return Emitter::symbol(kWindow);
  }
  return {};
}

Operand SassLowering::bank_word(const SassOperand& operand, int index, int bytes, bool is_site) {
  const bool direct = operand.reg == kZeroRegister && operand.uniform == kUniformZero && operand.name.empty();
  const auto offset = static_cast<int32_t>(static_cast<uint32_t>(operand.value) + 4 * index);
  if (direct && operand.bank == 0 && offset < static_cast<int64_t>(parameter_base_)) return driver_slot(offset);
  if (const uint32_t word = static_cast<uint32_t>(offset) / 4;
      direct && operand.bank == 2 && bytes >= 4 && offset % 4 == 0 && word < bank_2_.size())
    return e_->constant(bank_2_[word]);
  if (const int64_t slot = literal_of(operand); slot >= 0) {
    const auto entry = cubin_.address_table.find(slot + 4 * index);
    return entry == cubin_.address_table.end() ? Operand{} : variable(entry->second);
  }
  // The banks are told apart by giving each its own 64 KiB.
  const Operand base = operand.bank == 0 ? Emitter::symbol(kParameterBank)
                                         : e_->offset(32, Emitter::symbol(kConstantBank), int64_t{operand.bank} << 16);
  e_->access({.space = operand.bank == 0 ? Space::kParameter : Space::kConstant,
              .alignment = static_cast<uint16_t>(is_site && !direct ? bytes : 0)},
             e_->compute(Op::kAdd, 32, base, address(operand)));
  return e_->compute(Op::kLoad, 8 * std::min(bytes, 4), {}, {}, {}, 4 * index);
}

// Word `index` of the operand, before any sign in front of it.
Operand SassLowering::plain(const SassOperand& operand, int index) {
  switch (operand.kind) {
    case SassOperand::kRegister:
      if (operand.reg % 256 == kZeroRegister) return e_->constant(0);
      return operand.reg % 256 + index < kZeroRegister ? Emitter::reg(operand.reg + index) : Operand{};
    case SassOperand::kPredicate:
      return operand.reg == kTrue || operand.reg == kUniformTrue ? e_->constant(1) : Emitter::reg(operand.reg);
    case SassOperand::kNumber:
      return e_->constant(static_cast<uint32_t>(index ? operand.value >> 32 : operand.value));
    case SassOperand::kBank:
      return bank_word(operand, index, 4, false);
    case SassOperand::kName:
      return index ? Operand{} : e_->offset(32, variable(operand.name), operand.value);
    default:
      return {};
  }
}

Operand SassLowering::word(const SassOperand& operand, int index) {
  const Operand value = plain(operand, index);
  if (operand.inverted) return e_->invert(operand.kind == SassOperand::kPredicate ? 1 : 32, value);
  return operand.negated ? e_->compute(Op::kSub, 32, e_->constant(0), value) : value;
}

Operand SassLowering::pair(const SassOperand& operand) {
  const Operand value = e_->compute(Op::kPack, 64, plain(operand, 0), plain(operand, 1));
  if (operand.inverted) return e_->invert(64, value);
  return operand.negated ? e_->compute(Op::kSub, 64, e_->constant(0), value) : value;
}

// The low word, which is all that alignment depends on.
Operand SassLowering::address(const SassOperand& operand) {
  if (operand.kind != SassOperand::kMemory && operand.kind != SassOperand::kBank) return {};
  Operand sum = operand.reg == kZeroRegister ? e_->constant(0) : Emitter::reg(operand.reg);
  if (operand.scale > 1) sum = e_->with(Op::kMul, 32, sum, operand.scale);
  if (operand.uniform != kUniformZero) sum = e_->compute(Op::kAdd, 32, sum, Emitter::reg(operand.uniform));
  if (!operand.name.empty()) sum = e_->compute(Op::kAdd, 32, sum, variable(operand.name));
  return e_->offset(32, sum, operand.value);
}

uint32_t SassLowering::result(int index) const {
  return result_ && result_->reg % 256 + index < kZeroRegister ? result_->reg + index : kNone;
}

uint32_t SassLowering::predicate_result(size_t i) const {
  return i < predicate_results_.size() && predicate_results_[i]->reg % 8 != 7 ? predicate_results_[i]->reg : kNone;
}

void SassLowering::set_result(Operand value, int width) {
  e_->assign(result(), value);
  if (width == 64) e_->assign(result(1), e_->high_word(value));
}

int SassLowering::integer_width() const { return line_.has("64") || line_.has("U64") || line_.has("S64") ? 64 : 32; }

// How many registers an instruction writes whose result is of no interest.
int SassLowering::opaque_words() const {
  const std::string_view opcode = line_.opcode, shape = line_.modifiers.empty() ? "" : line_.modifiers[0];
  const auto number_after = [](std::string_view text, std::string_view prefix) {
    int number = 1;
    if (text.starts_with(prefix)) std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number);
    return std::clamp(number, 1, 256);
  };
  if (opcode == "FFMA" || opcode == "FMUL" || opcode == "FADD") return 1;
  if (opcode.ends_with("GMMA")) return number_after(shape, "64x") / (line_.has("F16") && !line_.has("F32") ? 4 : 2);
  if (opcode == "DMMA") return shape.starts_with("16") ? 8 : 4;
  if (opcode.ends_with("MMA")) return shape.starts_with("88") || (line_.has("F16") && !line_.has("F32")) ? 2 : 4;
  if (opcode == "LDTM") {
    int repeats = 1;
    for (const std::string_view modifier : line_.modifiers) repeats = std::max(repeats, number_after(modifier, "x"));
    return repeats * (line_.has("16dp256bit") ? 4 : line_.has("16dp128bit") ? 2 : 1);
  }
  if (opcode == "F2F") return shape == "F64" ? 2 : 1;
  if (opcode == "I2F" || opcode == "FRND") return line_.has("F64") ? 2 : 1;
  if (opcode == "MATCH") return 1;
  if (is_one_of(opcode, "DADD DMUL DFMA DMNMX FADD2 FMUL2 FFMA2 LEPC ULEPC TEX TLD TLD4 TXD")) return 2;
  return line_.has("128") ? 4 : line_.has("WIDE") ? 2 : integer_width() / 32;
}

void SassLowering::opaque() {
  for (int i = opaque_words(); i-- > 0;) e_->clobber(result(i));
  for (size_t i = 0; i < predicate_results_.size(); ++i) e_->clobber(predicate_result(i));
  // A texture fetch names its results in two operands.
  if (line_.opcode[0] == 'T' && input(0).kind == SassOperand::kRegister) {
    result_ = &input(0);
    for (int i = 0; i < 2; ++i) e_->clobber(result(i));
  }
}

}  // namespace plumb::check
