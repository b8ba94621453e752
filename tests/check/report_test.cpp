// The report as people read it: its order, its length, and whose lines and names it uses.
#include <algorithm>

#include "support.hpp"

namespace plumb::check::test {
namespace {

using CheckReport = InFolder;

const std::string kWait = "griddepcontrol.wait;\n";

std::string named(const std::string& name, const std::string& body) {
  std::string text = kernel(body);
  return text.replace(text.find(" k("), 2, ' ' + name);
}

TEST_F(CheckReport, RanksEveryPathBeforeSomeBeforeASkippedLoop) {
  const std::string read = "ld.global.u32 %r2, [%rd0];\n";
  write("in/a.ptx",
        named("no_trips", "mov.u32 %r3, 0; setp.eq.u32 %p1, %r0, 0; @%p1 bra END; LOOP: " + kWait +
                              "add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, %r0; @%p1 bra LOOP; END: " + read));
  write("in/b.ptx", named("null_test", "setp.ne.u64 %p1, %rd0, 0; @%p1 " + read + kWait));
  write("in/c.ptx", named("always", read + kWait));
  const std::string text = check("in").out;
  EXPECT_TRUE(text.starts_with("summary: 3 errors in 3 kernels\n")) << text;
  EXPECT_LT(text.find("always: error"), text.find("null_test: error")) << text;
  EXPECT_LT(text.find("null_test: error"), text.find("no_trips: error")) << text;
  EXPECT_TRUE(says(text.substr(text.find("no_trips: error")), "runs zero times"));
}

TEST_F(CheckReport, GroupsEqualFindingsAndFitsIn200Lines) {
  std::string same = kernel(""), distinct = same;
  for (int i = 0; i < 300; ++i) {
    const std::string number = std::to_string(i),
                      start = ".entry k" + number + "(.param .align 8 .b8 p[4096]) { .reg .b64 a; ld.param.u64 a, [p+";
    const std::string rest = "]; st.global.u8 [a], 0;" + kWait + "ret; }\n";
    same.append(start).append("0").append(rest);
    distinct.append(start).append(std::to_string(8 * i)).append(rest);
  }
  write("same.ptx", same);
  write("distinct.ptx", distinct);
  const auto lines = [](const Result& result) { return std::ranges::count(result.out, '\n'); };
  const Result grouped = check("same.ptx"), cut = check("distinct.ptx");
  EXPECT_TRUE(says(grouped.out, "300 sites like it in 300 kernels"));
  EXPECT_LT(lines(grouped), 20);
  EXPECT_LE(lines(cut), 200);
  EXPECT_TRUE(says(cut.out, "left out; --all prints them\n300 errors"));
  EXPECT_TRUE(says(check("--all distinct.ptx").out, "k299: error"));
  EXPECT_TRUE(says(check("--format json same.ptx").out, R"("kernel": "k299")"));
}

TEST_F(CheckReport, HeadlinesTheUsersOwnLine) {
  const auto report = [&](const std::string& middle, const std::string& outer, const std::string& options = "") {
    write("k.ptx", kernel(".loc 3 30 1\n.loc 2 20 1, function_name g, inlined_at 3 30 1\n.loc 1 10 1, function_name f, "
                          "inlined_at 2 20 1\nst.global.u8 [%rd0], 0;" +
                          kWait) +
                       ".file 1 \"/lib/include/copy.hpp\"\n.file 2 \"" + middle + "\"\n.file 3 \"" + outer + "\"\n");
    return check(options + " k.ptx").out;
  };
  EXPECT_TRUE(says(report("tile.cuh", "gemm.cu"), "\ngemm.cu:30: error"));
  EXPECT_TRUE(says(report("tile.cuh", "gemm.cu"), "the instruction is at /lib/include/copy.hpp:10"));
  EXPECT_TRUE(says(report("gemm.cu", "gemm.cu"), "\ngemm.cu:20: error"));
  EXPECT_TRUE(says(report("tile.cuh", "/lib/include/kernel.h"), "\ntile.cuh:20: error"));
  EXPECT_TRUE(says(report("/lib/include/tile.h", "/lib/include/kernel.h"), "\n/lib/include/copy.hpp:10: error"));
  EXPECT_TRUE(says(report("/env/site-packages/triton/standard.py", "mine.py"), "\nmine.py:30: error"));
  EXPECT_TRUE(says(after(report("tile.cuh", "gemm.cu", "--format sarif"), "\"uri\":"), "gemm.cu"));
}

TEST_F(CheckReport, NamesFieldsFromDebugInformationAndShowsAPointerAsOneValue) {
  REQUIRE_TOOL("nvcc");
  REQUIRE_TOOL("nvdisasm");
  write("k.cu", R"(struct Scales { int rows; const float* alpha; };
    struct Params { Scales scales; float* out; int pitch[2]; };
    __global__ void k(const Params params, int n) {
      const float alpha = *params.scales.alpha;
      asm volatile("griddepcontrol.wait;" ::: "memory");
      *(double*)(params.out + threadIdx.x * params.pitch[1] + n) = alpha;
    })");
  ASSERT_TRUE(succeeds(shell("nvcc -G -arch=sm_90 -cubin --keep k.cu -o k.cubin")));
  for (const std::string input : {"k.ptx", "k.cubin"}) {
    const std::string text = check("--assume 'arg0[28]=3' " + input).out;
    EXPECT_TRUE(says(text, "through the pointer at byte 8 of argument 0 (params.scales.alpha)"));
    EXPECT_TRUE(says(text, "argument 1 (n)"));
    EXPECT_TRUE(says(after(text, "witness: "), "params.pitch[1] = 3"));
    EXPECT_FALSE(says(text, "arg0[20]"));
  }
}

TEST_F(CheckReport, ListsUnaskedOnlyTheContractsThatCallersMayMiss) {
  const auto report = [&](const std::string& body, const std::string& options = "") {
    write("k.ptx", kernel(body));
    const Result result = check(options + " k.ptx");
    EXPECT_TRUE(succeeds(result));
    return result.out;
  };
  const std::string rows = "mul.lo.u32 %r2, %r0, %r1; mad.wide.u32 %rd1, %r2, 2, %rd0;";
  const std::string vectors = rows + "ld.global.u32 %r2, [%rd1]; ld.global.v2.u64 {%rd2, %rd3}, [%rd1];";
  EXPECT_TRUE(
      says(report(vectors), "argument 1, a pitch, must be a multiple of 8, for the 16-byte load from global memory"));
  EXPECT_FALSE(says(report(vectors), "argument 0"));
  EXPECT_FALSE(says(report(vectors), "multiple of 2"));
  EXPECT_TRUE(says(report(vectors, "--format json"), R"("modulus": 8)"));
  EXPECT_TRUE(says(report("prefetch.tensormap [%rd0+128];"), "argument 0 must be 64-byte aligned, for the tensor map"));
  EXPECT_TRUE(says(report("st.global.u64 [%rd0+4], 0;"), "4 more than a multiple of 8"));
  for (const std::string& quiet : {report(vectors, "--assume arg1%8=0"), report(rows + "ld.global.u16 %r2, [%rd1];"),
                                   report("st.global.v2.u64 [%rd0], {0, 0};")})
    EXPECT_TRUE(quiet.starts_with("0 errors")) << quiet;
}

TEST_F(CheckReport, ShowsProgressInALog) {
  REQUIRE_TOOL("nvcc");
  write("k.ptx", kernel(""));
  write("slow/nvdisasm", "#!/bin/sh\nexec sleep 7\n");
  ASSERT_TRUE(succeeds(shell("chmod +x slow/nvdisasm && nvcc -arch=sm_90a -cubin k.ptx")));
  EXPECT_TRUE(says(shell("PATH=slow:$PATH " PLUMB_CHECK_COMMAND " k.ptx k.cubin").err,
                   "plumb-check: 5 s: 1 of 2 files checked\n"));
}

}  // namespace
}  // namespace plumb::check::test
