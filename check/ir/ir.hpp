// The one small language that PTX and SASS are both read into.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace plumb::check {

inline constexpr uint32_t kNone = UINT32_MAX;

enum class Op : uint8_t {
  // Integer arithmetic. A predicate is a 1-bit integer, and a shift past the width leaves zeros or the sign.
  kAdd,
  kSub,
  kMul,
  kMulHighUnsigned,
  kDivUnsigned,
  kDivSigned,
  kRemUnsigned,
  kRemSigned,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  kShiftRightSigned,
  kEqual,
  kLessUnsigned,
  kLessSigned,
  kPack,        // a is the low half and b the high half
  kSelect,      // a ? b : c
  kResize,      // truncates, or extends with zeros
  kSignExtend,  // as an instruction: from the `extra` low bits

  // Values that arithmetic does not give.
  kShuffle,  // a in another lane; b, if present, is that lane
  kVoteAll,
  kVoteAny,
  kOpaque,  // `extra` may be a Converged
  kToken,   // what an mbarrier arrival returns
  kLoad,    // the bytes at offset `extra` of the latest kAccess

  // Only in the value graph.
  kConstant,
  kSymbol,
  kArgument,
  kPhi,

  // Only as instructions.
  kMove,  // `extra` may be kToWholeWarp
  // a is the address and b, in SASS, its high word; c is the first word stored, or a bulk copy's bytes. `extra` indexes
  // Function::accesses.
  kAccess,
  kIsShared,  // whether the generic address a, with b as for kAccess, is in the shared memory of the cluster
  kStore,     // a goes to offset `extra` of the latest kAccess
  kSync,      // `extra` is a Sync
  kJump,      // `extra` is the target
  kSwitch,    // `extra` indexes Function::jump_tables, and a, if known, the table
  kCall,      // `extra` indexes Function::calls
  kReturn,
  kExit,  // `extra` may be kTrap
};

inline constexpr uint32_t kToWholeWarp = 1;  // The lanes share the register, so any of them writes it for all.
inline constexpr uint32_t kTrap = 1;
// The value of an opaque condition while the lanes of a warp are together.
enum Converged : uint32_t { kUnknownIfConverged, kFalseIfConverged, kTrueIfConverged };

constexpr bool is_arithmetic(Op op) { return op <= Op::kSignExtend; }
constexpr bool is_comparison(Op op) { return op >= Op::kEqual && op <= Op::kLessSigned; }
constexpr bool is_shift(Op op) { return op >= Op::kShiftLeft && op <= Op::kShiftRightSigned; }
constexpr bool ends_block(Op op) { return op >= Op::kJump; }

enum class Sync : uint8_t {
  kGridWait,
  kBarrierSync,    // a: id; b: thread count, absent for the whole block
  kBarrierArrive,  // the same
  kWarpSync,       // a: the mask of lanes, absent for all
  kClusterArrive,
  kClusterWait,
  kProxyFence,    // shows the thread's stores in shared memory to TMA and the tensor cores
  kCommitCopies,  // closes a group of cp.async
  kWaitCopies,    // a: how many groups may stay in flight
  kSignalCopies,  // an mbarrier will tell of the end of every cp.async so far
  kCommitBulk,    // the same for bulk and tensor stores
  kWaitBulk,
  kMbarrierInit,      // a: address; b: arrival count
  kMbarrierArrive,    // a: address; b: arrivals
  kMbarrierExpect,    // a: address; b: bytes
  kMbarrierComplete,  // a: address; b: bytes, if known; c: where they come from
  kMbarrierTest,      // a: address; b: parity or token; the result says whether the phase is over
};

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter, kConstant };

enum class Use : uint8_t {
  kLoad,
  kStore,
  kAtomic,
  kCopySource,
  kCopyDestination,
  kCopySize,      // no address, but a number of bytes
  kMatrixStride,  // the same
  kBoxStart,      // no address, but the innermost coordinate of a tensor copy
  kTensorTile,    // the shared side of a tensor copy
  kTensorLoad,    // the map of a copy from global memory
  kTensorStore,   // the map of a copy to global memory
  kTensorMap,     // a map that is only prefetched, fenced or copied from
  kTensorMapWrite,
  kTensorAddress,  // the address that is written into a map
  kTensorPitch,    // and a stride, in bytes
  kMatrixOperand,  // the start of a tile that a tensor core reads through a descriptor
  kMatrixLoad,
  kMatrixStore,
  kMbarrier,
  kCacheHint,
  kUnknown,  // a memory operand of an opcode that the reader does not know
};

constexpr bool is_length(Use use) {
  return use == Use::kCopySize || use == Use::kMatrixStride || use == Use::kBoxStart || use == Use::kTensorPitch;
}

struct Access {
  Use use = Use::kLoad;
  Space space = Space::kGeneric;
  uint16_t alignment = 0;  // 0 for plumbing that is no site, such as the arguments of a call
  uint8_t lanes = 32;      // only these first lanes' addresses are used
  bool noncoherent = false;
  bool spill = false;           // the compiler's own stack slot, which no pointer reaches
  bool padded = false;          // the address's low bits hold a count of bytes to fill with zeros
  bool may_be_empty = false;    // and the copy has a predicate for when they are all zeros
  bool in_units = false;        // a size that has been divided by its alignment
  bool strong = false;          // volatile, or with a memory order
  bool remote = false;          // it may be in another block of the cluster
  bool bulk = false;            // a side of a bulk or tensor copy
  bool outbound = false;        // of a copy that reads shared memory
  bool blind_exchange = false;  // an atomic exchange whose result is dropped
  uint16_t unknown = 0;         // if the instruction is not understood, 1 + its place in Module::unknown_opcodes
};

// Every module's symbols start with these.
enum Builtin : uint32_t {
  kThreadX,
  kThreadY,
  kThreadZ,
  kLane,
  kElected,
  kBlockSizeX,
  kBlockSizeY,
  kBlockSizeZ,
  kBlockX,
  kBlockY,
  kBlockZ,
  kGridSizeX,
  kGridSizeY,
  kGridSizeZ,
  kClusterRank,
  kInClusterX,
  kInClusterY,
  kClusterX,
  kClusterY,
  kMultiprocessor,
  kWindow,         // where a space other than global lies among generic addresses
  kStack,          // SASS: the stack pointer on entry
  kParameterBank,  // SASS: constant bank 0
  kConstantBank,   // SASS: any other
  kBuiltinCount,
};

// A variable, or a Builtin.
struct Symbol {
  std::string name;
  Space space = Space::kGeneric;
  uint32_t alignment = 1;
  uint32_t residue = 0;  // the address modulo the alignment
  uint64_t size = 0;
  uint32_t position = kNone;  // among the parameters of its kernel, or the results and parameters of its function
  bool formal = false;        // a function's parameter, which stands for the caller's
  bool dynamic = false;       // dynamic shared memory
};

struct Operand {
  enum Kind : uint32_t { kAbsent, kRegister, kImmediate, kPooled, kSymbol };
  Kind kind : 3 = kAbsent;
  uint32_t index : 29 = 0;

  explicit operator bool() const { return kind != kAbsent; }
};

struct Instruction {
  Op op = Op::kOpaque;
  uint8_t width = 32;     // of the operands
  bool leader = false;    // a jump lands here
  bool per_warp = false;  // runs once for the threads that a vote in its guard speaks for
  uint32_t result = kNone;
  Operand a, b, c, guard;
  uint32_t extra = 0;
  uint32_t place = kNone;
  uint32_t offset = 0;  // the line in PTX, the byte offset in SASS
};

struct Place {
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t inlined_at = kNone;  // always an earlier place
};

struct Call {
  std::string name;
  uint32_t function = kNone;  // kNone if the module has no body for it
  uint32_t entry = 0;
  std::vector<uint32_t> actuals;  // PTX: the symbols for the results, then the arguments
  std::vector<uint32_t> results;  // SASS: the registers that are unknown after it, unless it is followed
};

struct Parameter {
  uint32_t offset = 0;  // SASS: in constant bank 0
  uint32_t size = 0;
};

// What is known of the blocks that a kernel is launched with.
struct BlockShape {
  uint32_t max_threads = 1024;
  bool bounded = false;            // the kernel declares max_threads
  std::array<uint32_t, 3> size{};  // zeros unless it requires one
};

// By an argument's position, and a byte in it.
using FieldNames = std::map<std::pair<uint32_t, uint32_t>, std::string>;

struct Function {
  std::string name;
  bool kernel = false;
  std::vector<Parameter> parameters;
  FieldNames field_names;  // from debug information
  BlockShape block;
  uint32_t static_shared_end = 0;  // SASS: the address past its static shared memory, if it has any
  bool split_barriers = false;     // the lanes of a warp may come to a barrier by different instructions
  bool warp_barriers = false;      // it has a __syncwarp, or in SASS what may be left of one
  bool maps_peers = false;         // a generic address may be in another block of the cluster
  std::vector<Instruction> code;
  std::vector<uint8_t> register_widths;  // 0 for a temporary, which lives within one source instruction
  std::vector<uint64_t> constants;
  std::vector<Access> accesses;
  std::vector<std::vector<uint32_t>> jump_tables;
  std::vector<Call> calls;
};

struct Module {
  Module();

  bool sass = false;
  std::string arch;     // such as sm_90a
  int ptx_version = 0;  // 85 for 8.5
  uint32_t dynamic_shared_alignment = 16;
  std::vector<Function> functions;
  std::vector<Symbol> symbols;
  std::vector<Place> places;
  std::vector<std::string> files;
  std::vector<std::string> unknown_opcodes;
};

// 90 for sm_90a; 0 if it is no architecture's name.
int arch_number(std::string_view arch);

}  // namespace plumb::check
