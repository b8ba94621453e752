#include <algorithm>
#include <bit>

#include "read/ptx_lower.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr int kTensorMapAlignment = 64;

}  // namespace

size_t PtxLowering::memory_operand(int nth) const {
  size_t i = 0;
  while (i < operands_.list.size() && (bracket(i) != '[' || nth-- > 0)) ++i;
  return i;
}

void PtxLowering::access(Access site, Operand address, Operand data) {
  site.unknown = opcode_.unknown;
  if (site.unknown) site.alignment = std::max<uint16_t>(site.alignment, 2);
  e_.access(site, address, {}, data);
}

void PtxLowering::access(Use use, Space space, int alignment, int nth) {
  access({.use = use, .space = space, .alignment = static_cast<uint16_t>(alignment)}, source(memory_operand(nth)));
}

void PtxLowering::load_or_store() {
  const bool load = opcode_.family == PtxOpcode::kLoad || opcode_.has("ld_reduce");
  const bool store = opcode_.family == PtxOpcode::kStore || opcode_.has("st");
  const int width = opcode_.type.width, bytes = std::max(width / 8, 1);
  Access site{
      .use = load    ? Use::kLoad
             : store ? Use::kStore
                     : Use::kAtomic,
      .space = opcode_.space,
      .alignment = static_cast<uint16_t>(bytes * opcode_.vector),
      .noncoherent = opcode_.has("nc") || opcode_.has("proxy::readonly"),
      .strong = opcode_.has("volatile") || opcode_.has("relaxed") || opcode_.has("acquire") || opcode_.has("release"),
      .remote = opcode_.has("shared::cluster")};
  if (site.space == Space::kParameter && count(memory_operand())) {
    // The arguments of a call travel in registers, wherever PTX says that they lie.
    const Operand base = names_.find(operands_.atoms[operands_.list[memory_operand()].first].name, e_);
    if (base.kind == Operand::kSymbol && module_.symbols[base.index].space == Space::kLocal) site.alignment = 0;
  }
  access(site, source(memory_operand()), store ? source(1) : Operand{});

  const bool tracked = width >= 8 && width <= 64;
  if (store && site.space != Space::kGlobal && site.space != Space::kShared) {
    for (size_t i = 0; i < count(1); ++i) {
      e_.emit(Op::kStore, tracked ? width : 64, kNone, tracked ? source(1, i) : Operand{}, {}, {}, i * bytes);
      if (!tracked) e_.emit(Op::kStore, 64, kNone, {}, {}, {}, i * bytes + 8);
    }
  }
  if (!tracked) return clobber_targets();
  for (size_t i = 0; i < count(0) && bracket(0) != '['; ++i) {
    if (opcode_.type.is_signed && width < 64) {
      e_.assign(target(i), e_.extend(e_.compute(Op::kLoad, width, {}, {}, {}, i * bytes), width, 64, true));
    } else {
      e_.emit(Op::kLoad, width, target(i), {}, {}, {}, i * bytes);
    }
  }
}

void PtxLowering::asynchronous_store() {
  if (opcode_.has("bulk")) {
    access({.use = Use::kCopyDestination, .space = Space::kShared, .alignment = 8, .strong = true}, source(0));
    return access({.use = Use::kCopySize, .alignment = 8}, source(1));
  }
  const int bytes = std::max(opcode_.type.width / 8, 1) * opcode_.vector;
  const bool signals = count(memory_operand(1)) > 0;
  access({.use = Use::kStore,
          .space = signals ? Space::kShared : opcode_.space,
          .alignment = static_cast<uint16_t>(bytes),
          .strong = true},
         source(0));
  if (!signals) return;
  access(Use::kMbarrier, Space::kShared, 8, 1);
  e_.sync(Sync::kMbarrierComplete, source(memory_operand(1)));
}

void PtxLowering::matrix() {
  if (count(memory_operand())) {
    const bool store = opcode_.name == "stmatrix" || opcode_.has("store");
    Access site{.use = store ? Use::kMatrixStore : Use::kMatrixLoad, .space = Space::kShared, .alignment = 16};
    if (opcode_.name == "wmma") {
      site.space = opcode_.space;
      site.alignment = std::bit_floor(std::clamp<size_t>(4 * count(store ? 1 : 0), 4, 32));
    } else {
      const int rows = (opcode_.has("m16n16") ? 16 : 8) * (opcode_.has("x1") ? 1 : opcode_.has("x2") ? 2 : 4);
      site.lanes = std::min(rows, 32);
    }
    access(site, source(memory_operand()));
    if (opcode_.name == "wmma" && count(2) && opcode_.type.width >= 8) {
      access({.use = Use::kMatrixStride, .alignment = std::min<uint16_t>(site.alignment, 16)},
             e_.with(Op::kMul, 32, source(2), opcode_.type.width / 8));
    }
  }
  clobber_targets();
}

void PtxLowering::copy() {
  if (opcode_.has("mbarrier")) {
    access(Use::kMbarrier, Space::kShared, 8);
    e_.sync(Sync::kSignalCopies);
    // Without noinc the arrival makes up for a count that it adds itself.
    if (opcode_.has("noinc")) e_.sync(Sync::kMbarrierArrive, source(0), e_.constant(1));
  } else if (count(memory_operand(1))) {
    const uint64_t size = e_.value_of(source(2)).value_or(16);
    const int bytes = size == 4 || size == 8 ? static_cast<int>(size) : 16;
    access(Use::kCopyDestination, Space::kShared, bytes);
    access(Use::kCopySource, Space::kGlobal, bytes, 1);
  }
}

void PtxLowering::copy_group() {
  const bool bulk = opcode_.has("bulk"), all = opcode_.has("wait_all");
  if (all || opcode_.has("commit_group")) e_.sync(bulk ? Sync::kCommitBulk : Sync::kCommitCopies);
  if (all || opcode_.has("wait_group"))
    e_.sync(bulk ? Sync::kWaitBulk : Sync::kWaitCopies, all ? e_.constant(0) : source(0));
}

void PtxLowering::bulk_copy() {
  const bool tensor = opcode_.has("tensor");
  if (opcode_.has("prefetch")) {
    if (tensor) return access(Use::kTensorMap, Space::kGeneric, kTensorMapAlignment);
    access(Use::kCacheHint, Space::kGeneric, 16);
    return access({.use = Use::kCopySize, .alignment = 16}, source(1));
  }
  if (tensor) {
    const bool load = opcode_.space == Space::kShared;
    access(load ? Use::kTensorLoad : Use::kTensorStore, Space::kGeneric, kTensorMapAlignment, load ? 1 : 0);
    access({.use = Use::kTensorTile, .space = Space::kShared, .alignment = 128, .bulk = true, .outbound = !load},
           source(load ? 0 : 1));
    access({.use = Use::kBoxStart, .alignment = 16}, source(memory_operand(load ? 1 : 0), 1));
  } else {
    // A copy within the cluster ends on an mbarrier, and is in no group.
    const bool within = opcode_.space == opcode_.source_space;
    access({.use = Use::kCopyDestination, .space = opcode_.space, .alignment = 16, .bulk = true}, source(0), source(2));
    access({.use = Use::kCopySource,
            .space = opcode_.source_space,
            .alignment = 16,
            .strong = within,
            .bulk = true,
            .outbound = true},
           source(1), source(2));
    access({.use = Use::kCopySize, .alignment = 16}, source(2));
  }
  if (count(memory_operand(2))) {
    access(Use::kMbarrier, Space::kShared, 8, 2);
    e_.sync(Sync::kMbarrierComplete, source(memory_operand(2)), tensor ? Operand{} : source(2), source(1));
  }
}

void PtxLowering::mbarrier() {
  const size_t at = memory_operand();
  if (!count(at)) return clobber_targets();
  access(Use::kMbarrier, Space::kShared, 8);
  const Operand address = source(at), value = source(at + 1);
  if (opcode_.has("test_wait") || opcode_.has("try_wait")) {
    return e_.sync(Sync::kMbarrierTest, address, value, {}, target());
  }
  if (opcode_.has("init")) e_.sync(Sync::kMbarrierInit, address, value);
  if (opcode_.has("complete_tx")) e_.sync(Sync::kMbarrierComplete, address, value);
  if (opcode_.has("expect_tx")) e_.sync(Sync::kMbarrierExpect, address, value);
  if (opcode_.has("arrive") || opcode_.has("arrive_drop")) {
    e_.sync(Sync::kMbarrierArrive, address, count(at + 1) && !opcode_.has("expect_tx") ? value : e_.constant(1));
    e_.emit(Op::kToken, 64, target());
  }
}

void PtxLowering::barrier() {
  if (opcode_.has("warp")) {
    e_.function().warp_barriers = true;
    return e_.sync(Sync::kWarpSync, source(0));
  }
  if (opcode_.has("cluster")) return e_.sync(opcode_.has("arrive") ? Sync::kClusterArrive : Sync::kClusterWait);
  if (opcode_.name == "barrier" && !opcode_.has("aligned")) e_.function().split_barriers = true;
  if (!opcode_.has("red")) {
    return e_.sync(opcode_.has("arrive") ? Sync::kBarrierArrive : Sync::kBarrierSync, source(0), source(1));
  }
  e_.sync(Sync::kBarrierSync, source(1), count(3) ? source(2) : Operand{});
  clobber_targets();
}

void PtxLowering::replace_in_map() {
  constexpr int kFirstWithBytes = 85;  // Before it, a stride is in units of 16 bytes.
  if (opcode_.has("global_address"))
    access({.use = Use::kTensorAddress, .space = Space::kGlobal, .alignment = 16}, source(1));
  if (opcode_.has("global_stride") && module_.ptx_version >= kFirstWithBytes)
    access({.use = Use::kTensorPitch, .alignment = 16}, source(2));
}

// An operand in registers or in tensor memory stands in braces or brackets.
void PtxLowering::tensor_core() {
  for (size_t i = 1; i <= 2; ++i) {
    if (count(i) == 1 && !bracket(i)) e_.matrix_operand(source(i));
  }
}

void PtxLowering::addressed() {
  const std::string_view name = opcode_.name;
  if (opcode_.has("mma_async") || (name == "tcgen05" && (opcode_.has("mma") || opcode_.has("cp")))) tensor_core();
  if (name == "fence" && (opcode_.has("async") || opcode_.has("async::generic")) && opcode_.space != Space::kGlobal)
    e_.sync(Sync::kProxyFence);
  if (name != "tcgen05" || opcode_.has("ld")) clobber_targets();
  if (!count(memory_operand())) return;
  if (!opcode_.known_form) {
    access(Use::kUnknown, opcode_.space, 2);
  } else if (is_one_of(name, "tex tld4 suld sust sured")) {
    access(name == "sust" || name == "sured" ? Use::kStore : Use::kLoad, Space::kGlobal, 1);
  } else if (name == "tensormap") {
    access(Use::kTensorMapWrite, opcode_.space, kTensorMapAlignment);
    if (opcode_.has("cp_fenceproxy")) access(Use::kTensorMap, Space::kShared, kTensorMapAlignment, 1);
    replace_in_map();
  } else if (name == "fence" || opcode_.has("tensormap")) {
    access(Use::kTensorMap, opcode_.space, kTensorMapAlignment);
  } else if (name == "discard" || name == "applypriority") {
    access(name == "discard" ? Use::kStore : Use::kCacheHint, Space::kGlobal, 128);
  } else if (opcode_.has("try_cancel")) {
    access({.use = Use::kCopyDestination, .space = Space::kShared, .alignment = 16, .strong = true}, source(0));
    access(Use::kMbarrier, Space::kShared, 8, 1);
    e_.sync(Sync::kMbarrierComplete, source(1), e_.constant(16));
  } else if (opcode_.has("commit")) {
    access(Use::kMbarrier, Space::kShared, 8);
    e_.sync(Sync::kMbarrierArrive, source(0), e_.constant(1));
  } else if (opcode_.has("alloc")) {
    access({.use = Use::kStore, .space = Space::kShared, .alignment = 4, .strong = true}, source(0));
  }
}

}  // namespace plumb::check
