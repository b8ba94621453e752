#include "read/ptx_opcode.hpp"

#include <algorithm>
#include <charconv>

#include "read/words.hpp"

namespace plumb::check {
namespace {

struct Row {
  PtxOpcode::Family family;
  std::string_view names;
};

constexpr Row kFamilies[] = {
    {PtxOpcode::kBinary, "add sub div rem and or xor shl shr"},
    {PtxOpcode::kMultiply, "mul mad"},
    {PtxOpcode::kNegate, "neg"},
    {PtxOpcode::kNot, "not"},
    {PtxOpcode::kAbsolute, "abs"},
    {PtxOpcode::kExtreme, "min max"},
    {PtxOpcode::kMove, "mov mapa"},
    {PtxOpcode::kConvert, "cvt"},
    {PtxOpcode::kConvertAddress, "cvta"},
    {PtxOpcode::kSelect, "selp"},
    {PtxOpcode::kCompare, "setp"},
    {PtxOpcode::kExtract, "bfe"},
    {PtxOpcode::kInsert, "bfi"},
    {PtxOpcode::kPermute, "prmt"},
    {PtxOpcode::kTruthTable, "lop3"},
    {PtxOpcode::kFunnelShift, "shf"},
    {PtxOpcode::kShuffle, "shfl"},
    {PtxOpcode::kReduce, "redux"},
    {PtxOpcode::kVote, "vote"},
    {PtxOpcode::kElect, "elect"},
    {PtxOpcode::kLoad, "ld ldu"},
    {PtxOpcode::kStore, "st"},
    {PtxOpcode::kAtomic, "atom red multimem"},
    {PtxOpcode::kMatrix, "ldmatrix stmatrix wmma"},
    {PtxOpcode::kCopy, "cp"},
    {PtxOpcode::kMbarrier, "mbarrier"},
    {PtxOpcode::kBarrier, "bar barrier"},
    {PtxOpcode::kAddressed,
     "prefetch prefetchu fence tensormap discard applypriority tcgen05 clusterlaunchcontrol "
     "wgmma tex tld4 suld sust sured"},
    {PtxOpcode::kGridControl, "griddepcontrol"},
    {PtxOpcode::kBranch, "bra"},
    {PtxOpcode::kIndexedBranch, "brx"},
    {PtxOpcode::kCall, "call"},
    {PtxOpcode::kReturn, "ret"},
    {PtxOpcode::kExit, "exit trap"},
    {PtxOpcode::kNoEffect, "membar nanosleep pmevent brkpt setmaxnreg stackrestore"},
    {PtxOpcode::kOpaque,
     "fma rcp sqrt rsqrt sin cos lg2 ex2 tanh copysign testp set slct cnot popc clz bfind fns brev bmsk szext sad "
     "mul24 mad24 addc subc madc dp4a dp2a mma movmatrix match activemask isspacep istypep getctarank "
     "createpolicy alloca stacksave txq suq vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 "
     "vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4"},
};

// Of loads, stores, atomics, copies and mbarriers, besides types, spaces and vectors. What follows :: is left out.
constexpr std::string_view kMemoryModifiers =
    "weak volatile relaxed acquire release acq_rel mmio cta cluster gpu sys ca cg cs lu cv wb wt nc L1 L2 unified "
    "proxy "
    "add inc dec min max and or xor exch cas noftz acc ld_reduce st red async bulk cp reduce prefetch tensor 1d 2d 3d "
    "4d 5d tile im2col im2col_no_offs mbarrier bulk_group multicast cta_group cp_mask ignore_oob arrive arrive_drop "
    "noinc noComplete expect_tx complete_tx init inval test_wait try_wait parity sync aligned trans x1 x2 x4 m8n8 "
    "m8n16 "
    "m16n8 m16n16 b8x16 b6x16_p32 b4x16_p64";

// Whether a memory operand of an instruction of a known family means what the reader takes it to.
bool is_known_form(const PtxOpcode& opcode) {
  if (opcode.name == "tcgen05")
    return !opcode.modifiers.empty() && is_one_of(opcode.modifiers[0], "alloc commit cp ld mma shift st");
  if (opcode.family < PtxOpcode::kLoad || opcode.family > PtxOpcode::kMbarrier || opcode.name == "wmma") return true;
  if (opcode.family <= PtxOpcode::kAtomic && opcode.type.width == 0 && !opcode.has("bulk")) return false;
  return std::ranges::all_of(opcode.modifiers, [](std::string_view word) {
    return ptx_type(word).width || ptx_space(word) || is_one_of(word, "v2 v4 v8") ||
           is_one_of(word.substr(0, word.find(':')), kMemoryModifiers);
  });
}

Op binary_op(std::string_view name, bool is_signed) {
  if (name == "add") return Op::kAdd;
  if (name == "sub") return Op::kSub;
  if (name == "div") return is_signed ? Op::kDivSigned : Op::kDivUnsigned;
  if (name == "rem") return is_signed ? Op::kRemSigned : Op::kRemUnsigned;
  if (name == "and") return Op::kAnd;
  if (name == "or") return Op::kOr;
  if (name == "xor") return Op::kXor;
  if (name == "shl") return Op::kShiftLeft;
  return is_signed ? Op::kShiftRightSigned : Op::kShiftRight;
}

}  // namespace

PtxType ptx_type(std::string_view word) {
  if (word == "pred") return {1, false, true};
  if (is_one_of(word, "f16x2 bf16x2 s16x2 u16x2 tf32 e4m3x4 e5m2x4")) return {32};
  if (is_one_of(word, "bf16 e4m3x2 e5m2x2 e2m3x2 e3m2x2 ue8m0x2")) return {16};
  if (is_one_of(word, "e4m3 e5m2")) return {8};
  if (word == "f32x2") return {64};
  if (word.empty() || !is_one_of(word.substr(0, 1), "b u s f") || !is_one_of(word.substr(1), "8 16 32 64 128"))
    return {};
  int width = 0;
  std::from_chars(word.data() + 1, word.data() + word.size(), width);
  return {width, word[0] == 's', word[0] != 'f' && width <= 64};
}

std::optional<Space> ptx_space(std::string_view word) {
  word = word.substr(0, word.find(':'));
  if (word == "global") return Space::kGlobal;
  if (word == "shared") return Space::kShared;
  if (word == "local") return Space::kLocal;
  if (word == "param") return Space::kParameter;
  if (word == "const") return Space::kConstant;
  return std::nullopt;
}

PtxOpcode::PtxOpcode(std::string_view mnemonic) : name(take_until(mnemonic, '.')) {
  constexpr std::string_view kRelations[] = {"eq", "ne", "lt lo", "le ls", "gt hi", "ge hs"};
  while (!mnemonic.empty()) {
    const std::string_view word = modifiers.emplace_back(take_until(mnemonic, '.'));
    if (const PtxType named = ptx_type(word); named.width) (type.width ? source_type : type) = named;
    if (const auto named = ptx_space(word)) (space == Space::kGeneric ? space : source_space) = *named;
    if (is_one_of(word, "v2 v4 v8")) vector = word[1] - '0';
    if (is_one_of(word, "and or xor")) op = binary_op(word, false);
    for (int i = 0; i < 6; ++i) {
      if (is_one_of(word, kRelations[i])) relation = static_cast<Relation>(i);
    }
  }
  for (const Row& row : kFamilies) {
    if (is_one_of(name, row.names)) family = row.family;
  }
  if (name == "multimem" && has("cp")) family = kCopy;
  known_form = is_known_form(*this);
  if (family == kBinary) op = binary_op(name, type.is_signed);

  const bool moves_bits = (family == kMove || family == kSelect) && type.width > 0 && type.width <= 64;
  const bool on_integers = type.integer && !has("sat") && !has("relu") && (family != kConvert || source_type.integer);
  const bool special_mode = has("pack") || (family == kPermute && modifiers.size() > 1);
  if (family >= kBinary && family <= kVote && (!(moves_bits || on_integers) || special_mode)) family = kOpaque;
}

bool PtxOpcode::has(std::string_view modifier) const {
  return std::find(modifiers.begin(), modifiers.end(), modifier) != modifiers.end();
}

}  // namespace plumb::check
