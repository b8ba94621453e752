#include "sim/instruction.hpp"

#include <cuda.h>

#include "plumb/tile/cuda_call.hpp"
#include "rig/window.hpp"

#define CALL(function, ...) \
  check_cuda(static_cast<cudaError_t>(detail::driver_function<decltype(function)>(#function)(__VA_ARGS__)), #function)

namespace plumb::rig {
namespace {

std::string kernel_round(const std::string& text) {
  std::string ptx = R"(.version 8.3
.target sm_90
.address_size 64
.visible .entry one(.param .u64 operands, .param .u64 results) {
  .reg .b64 a64, b64, c64, d64, from, to;
  .reg .b32 a32, b32, c32, d32, block, thread;
  .reg .b16 a16, b16, c16, d16;
  .reg .pred p;
  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mad.lo.u32 thread, block, 32, thread;
  ld.param.u64 from, [operands];
  ld.param.u64 to, [results];
  mad.wide.u32 from, thread, 24, from;
  mad.wide.u32 to, thread, 8, to;
)";
  for (const std::string bits : {"16", "32", "64"}) {
    for (const char name : {'a', 'b', 'c'}) {
      ptx.append("  ld.global.b").append(bits).append(" ").append(1, name).append(bits);
      ptx.append(", [from+").append(std::to_string(8 * (name - 'a'))).append("];\n");
    }
  }
  ptx += text;
  if (text.find("d16") != std::string::npos) ptx += "\n  cvt.u64.u16 d64, d16;";
  if (text.find("d32") != std::string::npos) ptx += "\n  cvt.u64.u32 d64, d32;";
  return ptx + "\n  st.global.b64 [to], d64;\n}\n";
}

}  // namespace

std::vector<std::uint64_t> run_instruction(const std::string& text, const std::vector<Operands>& operands) {
  const unsigned warps = (operands.size() + 31) / 32;
  const backend::Stream stream = backend::main_stream();
  const Window in(32 * warps * sizeof(Operands)), out(32 * warps * sizeof(std::uint64_t));
  backend::set_bytes(in.address(), 0, in.bytes(), stream);
  backend::upload(in.address(), operands.data(), operands.size() * sizeof(Operands), stream);

  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CALL(cuModuleLoadData, &module, kernel_round(text).c_str());
  CALL(cuModuleGetFunction, &function, module, "one");
  std::uintptr_t addresses[] = {in.address(), out.address()};
  void* arguments[] = {&addresses[0], &addresses[1]};
  CALL(cuLaunchKernel, function, warps, 1, 1, 32, 1, 1, 0, static_cast<CUstream>(stream), arguments, nullptr);

  std::vector<std::uint64_t> results(operands.size());
  backend::download(results.data(), out.address(), results.size() * sizeof(std::uint64_t), stream);
  return results;
}

std::vector<KnownResult> known_results() {
  constexpr std::uint64_t kOne = 0x3F80'0000, kInfinity = 0x7F80'0000, kNan = 0x7FFF'FFFF, kSign = 0x8000'0000;
  constexpr std::uint64_t kTiny = 0x0D80'0000;  // 2^-100
  return {{"shl.b32 d32, a32, b32;", {1, 32}, 0},
          {"shr.s32 d32, a32, b32;", {kSign, 40}, 0xFFFF'FFFF},
          {"shr.u16 d16, a16, b32;", {0x1'8000, 15}, 1},
          {"shr.s64 d64, a64, b32;", {1ULL << 63, 62}, ~1ULL},
          {"mul.wide.s16 d32, a16, b16;", {0xFFFF, 2}, 0xFFFF'FFFE},
          {"mad.wide.u32 d64, a32, b32, c64;", {0xFFFF'FFFF, 2, 2}, 0x2'0000'0000},
          {"mul.hi.s32 d32, a32, b32;", {0xFFFF'FFFF, 2}, 0xFFFF'FFFF},
          {"mul.hi.u64 d64, a64, b64;", {~0ULL, ~0ULL}, ~1ULL},
          {"or.b32 b32, b32, 1; div.s32 d32, a32, b32;", {0xFFFF'FFF9, 3}, 0xFFFF'FFFE},
          {"or.b64 b64, b64, 1; rem.s64 d64, a64, b64;", {~6ULL, 3}, ~0ULL},
          {"min.u32 d32, a32, b32;", {kSign, 1}, 1},
          {"max.s16x2 d32, a32, b32;", {0x8000'0002, 0x0001'FFFF}, 0x0001'0002},
          {"prmt.b32 d32, a32, b32, c32;", {0x8001'0203, 0x0405'0607, 0x0B47}, 0x03FF'0704},
          {"lop3.b32 d32, a32, b32, c32, 0xEA;", {0xF0, 0xCC, 0xAA}, 0xEA},
          {"shf.r.wrap.b32 d32, a32, b32, c32;", {0x1234'5678, 0x9, 36}, 0x9123'4567},
          {"shf.l.clamp.b32 d32, a32, b32, c32;", {0x1234'5678, 0x9, 36}, 0x1234'5678},
          {"bfe.s32 d32, a32, b32, c32;", {0x0F00, 8, 4}, 0xFFFF'FFFF},
          {"bfi.b32 d32, a32, b32, c32, 8;", {0xABC, 0x1111'1111, 28}, 0xC111'1111},
          {"bfind.shiftamt.u32 d32, a32;", {0x10}, 27},
          {"clz.b64 d32, a64;", {0}, 64},
          {"brev.b32 d32, a32;", {6}, 0x6000'0000},
          {"cvt.s64.s8 d64, a32;", {0x180}, ~0x7FULL},
          {"setp.ltu.f32 p, a32, b32; selp.b32 d32, 1, 0, p;", {kNan, kOne}, 1},
          {"setp.ne.f32 p, a32, b32; selp.b32 d32, 1, 0, p;", {kNan, kOne}, 0},
          {"setp.lt.s16 p, a16, b16; selp.b32 d32, 1, 0, p;", {0x8000, 0}, 1},
          {"add.f32 d32, a32, b32;", {kInfinity, kInfinity | kSign}, kNan},
          {"add.rz.f32 d32, a32, b32;", {kOne, kTiny | kSign}, kOne - 1},
          {"fma.rp.f32 d32, a32, b32, c32;", {kTiny, kTiny, kOne}, kOne + 1},
          {"fma.rn.f32 d32, a32, b32, c32;", {kOne + 1, kOne + 1, (kOne + 2) | kSign}, 0x2880'0000},
          {"mul.ftz.f32 d32, a32, b32;", {0x40'0000 | kSign, 0x7F00'0000}, kSign},
          {"div.rn.f32 d32, a32, b32;", {kOne, 0x4040'0000}, 0x3EAA'AAAB},
          {"max.f32 d32, a32, b32;", {kNan, kOne}, kOne},
          {"max.NaN.f32 d32, a32, b32;", {kOne, kNan}, kNan},
          {"min.f32 d32, a32, b32;", {0, kSign}, kSign},
          {"mul.rn.bf16x2 d32, a32, b32;", {0x0040'4000, 0x7B00'4040}, 0x3B80'40C0},
          {"fma.rn.f16x2 d32, a32, b32, c32;", {0x7BFF'0001, 0x4000'3800, 0}, 0x7C00'0000},
          {"cvt.rn.bf16x2.f32 d32, a32, b32;", {0x3F80'8000, 0x3F81'8000}, 0x3F80'3F82},
          {"cvt.rn.f16.f32 d16, a32;", {0x477F'F000}, 0x7C00},
          {"cvt.rz.f16.f32 d16, a32;", {0x4F00'0000}, 0x7BFF},
          {"cvt.f32.f16 d32, a16;", {1}, 0x3380'0000},
          {"cvt.rn.satfinite.e4m3x2.f32 d16, a32, b32;", {kInfinity | kSign, kNan}, 0xFE7F},
          {"cvt.rn.satfinite.e5m2x2.f32 d16, a32, b32;", {kInfinity, 0x3780'0000}, 0x7B01},
          {"cvt.rn.f16x2.e4m3x2 d32, a16;", {0x7E01}, 0x5F00'1800},
          {"cvt.rna.tf32.f32 d32, a32; and.b32 d32, d32, 0xFFFFE000;", {kOne + 0x1000}, kOne + 0x2000},
          {"cvt.rn.tf32.f32 d32, a32;", {kOne + 0x1000}, kOne},
          {"cvt.rni.s32.f32 d32, a32;", {0x4020'0000}, 2},
          {"cvt.rzi.s32.f32 d32, a32;", {kInfinity | kSign}, kSign},
          {"cvt.rzi.u32.f32 d32, a32;", {kNan}, 0},
          {"cvt.rn.f32.u64 d32, a64;", {0x8000'0080'0000'0001}, 0x5F00'0001},
          {"cvt.sat.f32.f32 d32, a32;", {kNan}, 0},
          {"shfl.sync.up.b32 d32, a32, 1, 0, -1;", {5}, 5},
          {"shfl.sync.bfly.b32 d32, thread, b32, 31, -1;", {0, 9}, 9},
          {"redux.sync.min.s32 d32, a32, -1;", {kSign}, kSign},
          {"setp.eq.u32 p, a32, 0; vote.sync.ballot.b32 d32, p, -1;", {1}, 0xFFFF'FFFE}};
}

}  // namespace plumb::rig
