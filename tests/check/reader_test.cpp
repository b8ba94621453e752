// Hand-written PTX and SASS: odd syntax, each kind of access, and text that once broke a reader.
#include "fuzz/targets.hpp"
#include "rules/common/names.hpp"
#include "support.hpp"

namespace plumb::check::test {
namespace {

std::string messages(const Outcome& outcome) {
  std::string text;
  for (const Finding& finding : outcome.findings) text += finding.message + '\n';
  return text;
}

TEST(CheckPtx, KnowsWhatEachInstructionNeeds) {
  const std::pair<std::string, int> cases[] = {
      {"ld.global.u16 %r2, [%rd0];", 2},
      {"ldu.global.v2.f32 {%r2, %r3}, [%rd0];", 8},
      {"st.global.v8.b32 [%rd0], {%r1, %r1, %r1, %r1, %r1, %r1, %r1, %r1};", 32},
      {"ld.const.v2.f64 {%rd1, %rd2}, [%rd0];", 16},
      {"ld.local.b128 %rd1, [%rd0];", 16},
      {"atom.cas.b64 %rd1, [%rd0], 0, 1;", 8},
      {"red.global.add.noftz.v2.f16x2 [%rd0], {%r1, %r1};", 8},
      {"multimem.ld_reduce.add.v4.f32 {%r2, %r3, %r4, %r5}, [%rd0];", 16},
      {"cp.async.ca.shared.global [0], [%rd0], 8;", 8},
      {"cp.async.cg.shared.global.L2::128B [%r0], [0], 16, %r1;", 16},
      {"cp.async.bulk.global.shared::cta.bulk_group [%rd0], [0], 32;", 16},
      {"cp.async.bulk.global.shared::cta.bulk_group [0], [0], %r0;", 16},
      {"cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [0], [%r0], 32;", 16},
      {"cp.async.bulk.prefetch.L2.global [%rd0], 32;", 16},
      {"cp.async.bulk.prefetch.L2.global [0], %r0;", 16},
      {"st.bulk.weak.shared::cta [0], %rd0, 0;", 8},
      {"wmma.store.d.sync.aligned.row.m16n16k16.f32 [0], {%r2, %r3, %r4, %r5, %r6, %r7, %r8, %r9}, %r0;", 4},
      {"wmma.load.b.sync.aligned.col.m16n16k16.f16 {%r2, %r3, %r4, %r5, %r6, %r7, %r8, %r9}, [0], %r0;", 8},
      {"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%r0], [0, {0, %r1}], [0];", 128},
      {"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [0], [%rd0, {0, %r1}], [0];", 64},
      {"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [0], [0, {0, %r1}], [%r0];", 8},
      {"tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%r0], 0;", 64},
      {"fence.proxy.tensormap::generic.acquire.gpu [%rd0], 128;", 64},
      {"stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r0], {%r1};", 16},
      {"wmma.load.a.sync.aligned.row.m16n16k16.f16 {%r2, %r3, %r4, %r5, %r6, %r7, %r8, %r9}, [%rd0], 16;", 32},
      {"mbarrier.try_wait.parity.shared::cta.b64 %p1, [%r0], 0;", 8},
      {"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%r0], {%r1, %r1, %r1, %r1}, [0];", 16},
      {"tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%r0];", 8},
      {"clusterlaunchcontrol.try_cancel.async.mbarrier::complete_tx::bytes.b128 [%r0], [0];", 16},
      {"multimem.ld_reduce.add.acc::f16.v4.e4m3x4 {%r2, %r3, %r4, %r5}, [%rd0];", 16},
      {"multimem.st.v8.e5m2 [%rd0], {%r1, %r1, %r1, %r1, %r1, %r1, %r1, %r1};", 8},
      {"multimem.cp.async.bulk.global.shared::cta.bulk_group [%rd0], [0], 64;", 16},
      {"multimem.cp.async.bulk.global.shared::cta.bulk_group [0], [%r0], 64;", 16},
      {"multimem.cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [0], [0], %r0;", 16},
      {"tensormap.replace.tile.global_address.shared::cta.b1024.b64 [0], %rd0;", 16},
      {"discard.global.L2 [%rd0], 128;", 128},
  };
  for (const auto& [instruction, bytes] : cases) {
    const Outcome outcome = check_ptx(kernel(instruction));
    ASSERT_EQ(outcome.findings.size(), 1U) << instruction;
    EXPECT_EQ(outcome.findings[0].contract.at(0).modulus, static_cast<uint32_t>(bytes)) << instruction;
  }
}

TEST(CheckPtx, ReadsWhatInlineAssemblyBrings) {
  const Outcome outcome = check_ptx(kernel(R"(
    { .reg .b64 t; .reg .pred p, q; L: add.u64 t, %rd0, 4*32; setp.lt.u32 p|q, %r1, 0x10U; @!q bra L;
      { .reg .b64 t; L: mov.u64 t, 3; @p bra L; }  /* shadows t; */
      ld.global.v4.b32 { %r2, _, %r4, %r5 }, [ t + -128 ]; })"));
  EXPECT_EQ(messages(outcome), "argument 0 must be 16-byte aligned\n");
}

TEST(CheckPtx, TakesCrlfAByteOrderMarkAndForeignText) {
  std::string text = "\xEF\xBB\xBF// größe 行\r\n";
  for (const char c : kernel(".loc 1 7 1\nst.shared.u32 [2], 0;") + ".file 1 \"/src/gr\\303\\266\\303\\237e.cu\"\n")
    text += c == '\n' ? "\r\n" : std::string(1, c);
  const Frame frame = check_ptx(text + '\0').findings.at(0).frames.at(0);
  EXPECT_EQ(frame.file, "/src/größe.cu");
  EXPECT_EQ(frame.line, 7U);
}

TEST(CheckPtx, CountsWhatItDoesNotKnowAndProvesNothingOfIt) {
  const Outcome outcome = check_ptx(
      kernel(".novelty 3\nmov.u32 %r2, 0; frobnicate.b32 %r2, [%rd0]; st.shared.u32 [%r2], 0;", ".later 1, 2"));
  EXPECT_EQ(outcome.unknown_opcodes, std::set<std::string>{"frobnicate"});
  EXPECT_EQ(outcome.coverage.undecided, 2U);
}

TEST(CheckPtx, ProvesNothingOfAnUnknownFormOfAKnownInstruction) {
  for (const char* instruction : {"ld.global.v16.u32 %r2, [0];", "st.global.e9m9 [0], %r1;",
                                  "multimem.swap.b32 [0], %r1;", "cp.gather [0], [0], 4;", "mbarrier.reset.b64 [0];",
                                  "tcgen05.spill [0];", "atom.global.nand.b32 %r2, [0], 1;"}) {
    const Outcome outcome = check_ptx(kernel(instruction));
    EXPECT_EQ(outcome.coverage.proved, check_ptx(kernel("")).coverage.proved) << instruction;
    EXPECT_TRUE(outcome.findings.at(0).unchecked) << instruction;
  }
}

TEST(CheckPtx, TakesTheReadOnlyProxyAsNonCoherent) {
  EXPECT_TRUE(says(messages(check_ptx(kernel("griddepcontrol.wait; ld.global.u8.proxy::readonly %r2, [%rd0];"))),
                   "non-coherent"));
}

TEST(CheckPtx, PassesOverEmbeddedSourceButNoKernel) {
  const std::string source =
      ".nv_intermediate_source_section {\n.code_block {\n.ir_name: \"TileIR\"\n.source_begin\n"
      "%0 = op {hint = #div_by<16>} /* \" {\n.source_end\n}\n}\n";
  EXPECT_EQ(check_ptx(kernel("st.shared.u32 [2], 0;", source)).findings.at(0).offset, 18U);
  EXPECT_THROW(read_ptx(kernel("") + source.substr(0, source.find(".source_end"))), BadInput);
  for (const char* start : {".visible .kernel", ".kernel", "entry"})
    EXPECT_THROW(read_ptx(kernel("") + start + " other() { ret; }"), BadInput) << start;
}

TEST(CheckPtx, RefusesEveryTruncationOfAFunction) {
  const std::string text = kernel("st.shared.u32 [0], 0; /* a comment */");
  for (size_t size = text.find(".visible") + 1; size <= text.rfind('}'); ++size) {
    EXPECT_THROW(read_ptx(text.substr(0, size)), BadInput) << size;
  }
}

TEST(CheckPtx, StatesContractsOnArgumentsFieldsAndLoadedValues) {
  const std::string pitch =
      "mul.wide.u32 %rd1, %r0, %r1; mad.lo.u64 %rd1, %rd1, 4, %rd0; ld.global.v2.u64 {%rd2, %rd3}, [%rd1];\n";
  EXPECT_EQ(messages(check_ptx(kernel(pitch + "st.global.u32 [%rd2], 0;"))),
            "argument 0 must be 16-byte aligned and argument 1 a multiple of 4\nthe pointer loaded at PTX line 10 must "
            "be 4-byte aligned\n");
  EXPECT_TRUE(check_ptx(kernel(pitch), {"arg0%48=16", "arg1=-0x20"}).findings.empty());
  EXPECT_TRUE(says(messages(check_ptx(kernel(pitch), {"arg1=129"})), "is misaligned when arg1=129"));
  EXPECT_TRUE(says(messages(check_ptx(kernel(pitch), {"arg1%2=0"})), "is promised only arg1%2=0"));
  EXPECT_EQ(messages(check_ptx(kernel("st.global.u64 [%rd0+4], 0;"))),
            "argument 0 must be 4 more than a multiple of 8\n");
}

TEST(CheckPtx, StatesAContractOnAnOffsetThatCanWrap) {
  const auto offset = [](const std::string& product) {
    return messages(check_ptx(kernel(product + " st.global.u8 [%rd1], 0;")));
  };
  EXPECT_EQ(offset("mul.lo.s32 %r2, %r0, %r1; mad.wide.s32 %rd1, %r2, 1, %rd0;"),
            "(arg1 * threadIdx.x) must stay below 2^31\n");
  EXPECT_EQ(offset("mul.lo.s32 %r2, %r0, %r1; mad.wide.u32 %rd1, %r2, 1, %rd0;"),
            "(arg1 * threadIdx.x) must stay below 2^32\n");
  EXPECT_EQ(offset("mul.lo.s32 %r2, %r1, 4096; mad.wide.s32 %rd1, %r2, 1, %rd0;"), "");
  EXPECT_EQ(offset("mad.wide.s32 %rd1, %r0, %r1, %rd0;"), "");
}

TEST(CheckPtx, AsksOnlyWhatAnAddressNeedsAndOnlyOnce) {
  const std::string load = "cvt.u64.u32 %rd1, %r2; add.u64 %rd1, %rd1, %rd0; st.global.u64 [%rd1], 0;";
  const std::string aligned = "argument 0 must be 8-byte aligned\n";
  // The register's old value is gone on the way that the branch takes.
  EXPECT_EQ(messages(check_ptx(kernel("mov.u32 %r2, %r0; setp.lt.u32 %p1, %r0, 4; @%p1 mov.u32 %r2, 256; @%p1 bra L;"
                                      "mov.u32 %r2, 0; L: " +
                                      load))),
            aligned);
  // Twice the same argument, read at two widths.
  EXPECT_EQ(messages(check_ptx(kernel("ld.param.u16 %r2, [p];" + load))), "argument 0 must be 4-byte aligned\n");
  EXPECT_EQ(messages(check_ptx(kernel("shr.u32 %r2, %r0, 31; add.u32 %r2, %r2, %r0; shr.s32 %r2, %r2, 1;" + load))),
            "argument 0 must be 8-byte aligned and argument 1 a multiple of 16\n");
}

TEST(CheckPtx, FollowsAJumpTable) {
  const std::string text = kernel(R"(T: .branchtargets A, A, A, B; brx.idx %r0, T;
                                     A: ret; B: st.shared.u32 [2], 0;)");
  EXPECT_TRUE(check_ptx(text).findings.at(0).witness);
  EXPECT_EQ(check_ptx(text, {"arg1=2"}).coverage.faults, 0U);
}

TEST(CheckPtx, SaysWhatIsWrongInItsOwnTerms) {
  EXPECT_EQ(messages(check_ptx(kernel("cp.async.bulk.prefetch.L2.global [0], %r0;"), {"arg1=100"})),
            "size of a bulk copy must be a multiple of 16 bytes, but is not when arg1=100\n");
  const std::string third = kernel("div.u32 %r2, %r0, 3; st.shared.u32 [%r2], 0;");
  EXPECT_TRUE(says(messages(check_ptx(third, {"arg1=6"})), "is misaligned when arg1=6"));
  const Outcome choice = check_ptx(
      kernel("mov.u32 %r2, 16; setp.eq.u32 %p1, %r1, 0; @%p1 bra L; mov.u32 %r2, 18; L: st.shared.u32 [%r2], 0;"));
  EXPECT_EQ(choice.findings.at(0).notes.at(0), "address = (16 or 18)");
}

TEST(CheckPtx, UsesNoFactThatItsArgumentCannotHold) {
  for (const char* fact : {"arg1=4294967295", "arg1=-2147483648", "arg0=4294967425"})
    EXPECT_FALSE(check_ptx(kernel(""), {fact}).used_facts.empty()) << fact;
  for (const char* fact : {"arg1=4294967425", "arg1=-2147483649"})
    EXPECT_TRUE(check_ptx(kernel(""), {fact}).used_facts.empty()) << fact;
}

TEST(CheckPtx, HoldsVariablesToTheirDeclarations) {
  EXPECT_TRUE(says(messages(check_ptx(kernel(".local .align 8 .b8 f[32]; st.local.v2.u64 [f], {0, 0};"))),
                   "declared only 8-byte aligned"));
  const std::string shared = ".shared .align 4 .b8 b[64]; st.shared.u32 [a], 0; st.shared.v2.u64 [b], {0, 0};";
  EXPECT_EQ(check_ptx(kernel(".shared .align 4 .b8 a[16];" + shared)).findings.at(0).severity, Severity::kWarning);
  EXPECT_EQ(check_ptx(kernel(".shared .align 4 .b8 a[20];" + shared)).findings.at(0).severity, Severity::kError);
  EXPECT_TRUE(check_ptx(kernel(".shared .align 4 .b8 alone[16]; st.shared.v2.u64 [alone], {0, 0};")).findings.empty());
}

TEST(CheckPtx, ForgetsAStackWordThatAnIndexedStoreMayChange) {
  const std::string start = ".local .align 8 .b8 f[64]; st.local.u32 [f+32], 16; mov.u64 %rd1, f; and.b32 %r2, %r1, ";
  const std::string rest =
      "; mad.wide.u32 %rd1, %r2, 4, %rd1; st.local.u32 [%rd1], 3; ld.local.u32 %r3, [f+32]; st.shared.u32 [%r3], 0;";
  EXPECT_TRUE(check_ptx(kernel(start + "7" + rest)).findings.empty());
  EXPECT_EQ(check_ptx(kernel(start + "15" + rest)).coverage.contracts, 1U);
}

TEST(CheckPtx, CountsCallsThatItCannotFollow) {
  const Outcome outcome =
      check_ptx(kernel("call again; call elsewhere;", ".extern .func elsewhere(); .func again() { call again; ret; }"));
  EXPECT_EQ(outcome.coverage.unfollowed_calls, 2U);
  const Outcome early =
      check_ptx(kernel("call elsewhere; griddepcontrol.wait; call elsewhere;", ".extern .func elsewhere();"));
  ASSERT_EQ(early.findings.size(), 1U);
  EXPECT_EQ(early.findings[0].sites, 1U);
}

TEST(CheckPtx, TakesALibrarysPdlSwitchAsSetAndSaysSo) {
  const std::string text = kernel(R"(ld.global.u8 %r3, [%rd0]; ld.param.u8 %r2, [p+5]; setp.ne.u32 %p1, %r2, 0;
                                     @%p1 griddepcontrol.wait; st.global.u8 [%rd0], 0;)");
  EXPECT_EQ(messages(check_ptx(text)),
            "global memory is read through argument 0 before griddepcontrol.wait\n"
            "the kernel waits only if the value at byte 5 of argument 0 is not 0, and was checked with it set\n");
  EXPECT_EQ(check_ptx(text, {"arg0[5]=1"}).findings.size(), 1U);
}

// ptxas has the whole warp meet before such a barrier, so only PTX shows it.
TEST(CheckPtx, AWarpBarrierOrdersOnlyTheLanesOfItsMask) {
  const auto errors = [](const std::string& mask) {
    return check_ptx(kernel("mov.u32 %r1, %laneid; setp.eq.u32 %p1, %r1, 0; @%p1 griddepcontrol.wait;"
                            "setp.lt.u32 %p1, %r1, 16; selp.b32 %r2, " +
                            mask + ", %p1; bar.warp.sync %r2; st.global.u8 [%rd0], 0;"))
        .findings.size();
  };
  EXPECT_EQ(errors("0xffffffff, 0xffffffff"), 0U);
  EXPECT_EQ(errors("0xffff, 0xffff0000"), 1U);
}

TEST(CheckPtx, RunsNoBlockThatNoGpuHas) {
  std::string text = kernel("st.shared.u32 [0], %r1; bar.sync 0;");
  EXPECT_TRUE(check_ptx(text.insert(text.find('{'), ".reqntid 1024, 2")).findings.empty());
}

TEST(CheckPtx, GivesUpOnCallsThatMultiplyPastTheLimit) {
  std::string functions = ".func f0() { .reg .b32 %r; ";
  for (int i = 0; i < 1000; ++i) functions += "mov.u32 %r, 0;";
  for (int i = 1; i < 30; ++i) {
    const std::string call = "call f" + std::to_string(i - 1) + ";";
    functions.append("ret; } .func f").append(std::to_string(i)).append("() {").append(call).append(call);
  }
  EXPECT_TRUE(says(check_ptx(kernel("call f29;", functions + "ret; }")).incomplete.at(0), "passes the limit"));
}

TEST(CheckSass, ReadsAListingHoweverItIsCut) {
  const std::string listing = read(kFolder + "/fuzz/corpus/sass/listing");
  const Cubin cubin = sample_cubin();
  for (const size_t piece : {size_t{1}, size_t{7}, listing.size()}) {
    SassReader reader(cubin);
    for (size_t at = 0; at < listing.size(); at += piece) reader.feed(listing.substr(at, piece));
    const Outcome outcome = check_module(reader.finish(), "", {});
    ASSERT_EQ(outcome.findings.size(), 2U);
    EXPECT_EQ(outcome.findings[0].witness.value().thread[0], 1U);
    EXPECT_EQ(outcome.findings[1].message, "global memory is read through argument 0 before griddepcontrol.wait");
    EXPECT_EQ(outcome.findings[1].frames.at(1).line, 30U);
    EXPECT_EQ(outcome.unknown_opcodes, std::set<std::string>{"NOVEL"});
  }
}

TEST(CheckSass, ProvesNoCopyWhoseCountOfZerosMayHideAnOffset) {
  const auto undecided = [](const std::string& copy) {
    const Cubin cubin = sample_cubin();
    SassReader reader(cubin);
    reader.feed(".section .text.f\n/*0*/ MOV R2, 0x100 ;\n/*10*/ " + copy + " ;\n");
    return check_module(reader.finish(), "", {}).coverage.undecided;
  };
  EXPECT_EQ(undecided("LDGSTS.E.128.ZFILL [RZ], [R2.64+0xc]"), 1U);
  EXPECT_EQ(undecided("LDGSTS.E.128.ZFILL [RZ], [R2.64+0x10]"), 1U);
  EXPECT_EQ(undecided("LDGSTS.E.128.ZFILL [RZ], [R2.64+0x8], P0"), 1U);
  EXPECT_EQ(undecided("LDGSTS.E.128.ZFILL [RZ], [R2.64+0x10], P0"), 0U);
}

TEST(CheckSass, FollowsAJumpTableThatRepeatsATarget) {
  Cubin cubin = sample_cubin();
  cubin.kernels["k"].literals = {7, 0x60, 0x40, 0x40, 0x60, 9};
  SassReader reader(cubin);
  reader.feed(R"(.section .text.k
    /*00*/ LDC R0, c[0x0][0x218] ;
    /*10*/ SHF.L.U32 R0, R0, 0x2, RZ ;
    /*20*/ LDC R2, c[0x2][R0+0x4] ;
    /*30*/ BRX R2 -0x40 (*"BRANCH_TARGETS .L_1,.L_0"*);
    .L_0:
    /*40*/ STS [0x2], RZ ;
    /*50*/ EXIT ;
    .L_1:
    /*60*/ EXIT ;
  )");
  const Module module = reader.finish();
  for (int arm = 0; arm < 4; ++arm) {
    const Settings settings{.facts = {{"", parse_fact("arg1=" + std::to_string(arm))}}};
    EXPECT_EQ(check_module(module, "", settings).coverage.faults, arm == 1 || arm == 2) << arm;
  }
}

TEST(CheckSass, ProvesNothingOfAnUnknownInstructionOrSize) {
  for (const std::string access : {"STNOVEL [RZ], R0", "STG.E.512 [RZ.64], R0", "REDG.E.ADD.F32x8 [RZ.64], R0"}) {
    const Cubin cubin = sample_cubin();
    SassReader reader(cubin);
    reader.feed(".section .text.k\n/*0*/ " + access + " ;\n");
    const Outcome outcome = check_module(reader.finish(), "", {});
    EXPECT_EQ(outcome.coverage.proved, 0U) << access;
    EXPECT_TRUE(outcome.findings.at(0).unchecked) << access;
  }
}

TEST(CheckUncalledFunctions, KnowNothingOfTheirArguments) {
  const Cubin cubin = sample_cubin();
  SassReader reader(cubin);
  reader.feed(".section .text.f\n.L:\n/*0*/ STS [R4], RZ ;\n/*10*/ IADD3 R4, R4, 0x4, RZ ;\n/*20*/ BRA `(.L) ;\n");
  EXPECT_EQ(check_module(reader.finish(), "", {}).coverage.undecided, 1U);
  const std::string function = ".func f(.reg .b32 a) { L: st.shared.u32 [a], 0; add.u32 a, a, 4; bra L; }";
  EXPECT_EQ(check_ptx(kernel("", function)).coverage.undecided, 1U);
}

// An input passes if it is checked or refused. Anything else crashes or throws.
TEST(CheckFuzzCorpus, IsReadOrRefused) {
  int inputs = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(kFolder + "/fuzz/corpus")) {
    if (!entry.is_regular_file()) continue;
    EXPECT_NO_THROW(fuzz_ptx(read(entry.path()))) << entry.path();
    EXPECT_NO_THROW(fuzz_sass(read(entry.path()))) << entry.path();
    ++inputs;
  }
  EXPECT_GT(inputs, 0);
}

TEST(CheckNames, AreDemangledShortenedAndMatched) {
  EXPECT_EQ(short_name("_ZN12_GLOBAL__N_14gemmILi64EfEEvPT0_"), "gemm<64, float>");
  EXPECT_EQ(short_name("_Z1kI1AI120" + std::string(120, 'x') + "EEvv"), "k<A<...> >");
  const KernelName name("_ZN2ns4gemmILi64EEEvPf");
  for (const char* pattern : {"gemm", "ns::*<64>", "^ns::gemm<64>$", "ILi64E"})
    EXPECT_TRUE(name.matches(pattern)) << pattern;
  for (const char* pattern : {"gemv", "^gemm", "gemm$"}) EXPECT_FALSE(name.matches(pattern)) << pattern;
  const PatternSet set({"gemv", "", "ns::*<64>", "gem[lm]", "^gemm", "*", "ILi6?E", "ns::*<32>", "", "^ns::gemm<64>$"});
  EXPECT_EQ(set.matching(name.mangled), (std::vector<size_t>{1, 2, 3, 5, 6, 8, 9}));
}

}  // namespace
}  // namespace plumb::check::test
