// The command as its users run it.
#include <nlohmann/json.hpp>

#include "support.hpp"

namespace plumb::check::test {
namespace {

// Reads through p at each of the lines, before the wait.
std::string early_reads(const std::vector<int>& lines, const std::string& file = "gemm.cu") {
  std::string body;
  for (const int line : lines)
    body += ".loc 1 " + std::to_string(line) + " 1, function_name f, inlined_at 1 90 1\nld.global.u32 %r2, [%rd0];\n";
  return kernel(body + "griddepcontrol.wait;") + ".file 1 \"" + file + "\"\n";
}

class CheckCommand : public InFolder {
 protected:
  CheckCommand() {
    write("clean.ptx", kernel("st.global.v2.u32 [%rd0], {0, 0};"));
    write("early.ptx", early_reads({2}));
    write("gemm.cu", "// weights\n  int w = *weights;\x1b[2J\n");
  }

  void expect_refusal(const std::string& arguments, const std::string& message, int code = 2) const {
    const Result result = check(arguments);
    EXPECT_EQ(result.code, code) << arguments;
    EXPECT_TRUE(says(result.err, message));
  }
};

TEST_F(CheckCommand, ReportsLikeACompiler) {
  const Result result = check("early.ptx early.ptx");
  EXPECT_EQ(result.code, 1);
  EXPECT_EQ(result.out,
            R"(gemm.cu:2: error: global memory is read through argument 0 before griddepcontrol.wait [pdl-early-read]
     2 | int w = *weights;?[2J
  inlined at gemm.cu:90
  path: thread 0 gets here straight from the start, without the wait at gemm.cu:2
  fix: move the read below the wait, or allow it in the configuration if no running kernel writes this data
  in sm_90a PTX, early.ptx:11: k; 2 sites like it in 1 kernel
1 error, 0 warnings
coverage: 2 kernels (2 with PDL) in 2 PTX files and 0 cubins; 6 sites: 4 (66.7%) proved, 2 (33.3%) under contract, 0 faulty, 0 (0.0%) undecided
)");
}

TEST_F(CheckCommand, ContractsAreErrorsOnlyAgainstFacts) {
  EXPECT_TRUE(succeeds(check("--contracts clean.ptx")));
  EXPECT_TRUE(says(check("--contracts clean.ptx").out, "clean.ptx:10: k: contract: argument 0 must be 8-byte aligned"));
  EXPECT_TRUE(succeeds(check("--assume arg0%8=0 --assume 'arg1 = 3' clean.ptx")));
  EXPECT_EQ(check("--assume arg0%8=4 clean.ptx").code, 1);
}

TEST_F(CheckCommand, TakesItsWordForPdlAndSwizzle) {
  EXPECT_TRUE(says(check("--pdl k clean.ptx").out, "[pdl-missing-wait]"));
  write("tile.ptx", kernel("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%rd0, {0}], [256];"));
  EXPECT_TRUE(succeeds(check("--swizzle 32 tile.ptx")));
  EXPECT_TRUE(says(check("--swizzle 128 tile.ptx").out, "needs 1024-byte alignment"));
}

TEST_F(CheckCommand, RefusesBadUsage) {
  expect_refusal("", "PATH is required");
  expect_refusal("--format xml clean.ptx", "xml");
  expect_refusal("--arch hopper clean.ptx", "'hopper' is no architecture");
  expect_refusal("--time-limit -1 clean.ptx", "positive");
  expect_refusal("--assume pitch=3 clean.ptx", "write arg2=129");
  expect_refusal("--assume arg0%0=0 clean.ptx", "less than the modulus");
  expect_refusal("--assume arg0=99999999999999999999 clean.ptx", "is no fact");
  expect_refusal("--assume arg0%16=0 --assume arg0=8 clean.ptx", "contradict");
  expect_refusal("--assume arg2=1 clean.ptx", "no kernel has the argument");
  expect_refusal("--explain races", "the rules are misaligned-access");
  EXPECT_TRUE(says(check("--explain tensor-map-alignment").out, "alignas(64)"));
}

TEST_F(CheckCommand, SaysWhenItIsIncomplete) {
  write("none.ptx", ".version 8.0\n.target sm_90\n");
  write("future.ptx", ".version 19.0\n.target sm_990\n.entry k() { ret; }");
  expect_refusal("none.ptx", "no kernel was found", 3);
  expect_refusal("--kernel gemv clean.ptx", "no kernel was found", 3);
  expect_refusal("--arch sm_80 clean.ptx", "no kernel was found", 3);
  expect_refusal("--pdl gemv clean.ptx", "'gemv'", 3);
  expect_refusal("future.ptx", "future.ptx: its architecture, sm_990, is unknown", 3);
  expect_refusal("--time-limit 1e-9 clean.ptx", "the time limit ran out", 3);
  EXPECT_TRUE(succeeds(check("--arch 90 clean.ptx future.ptx")));
}

TEST_F(CheckCommand, NamesBadFilesAndChecksTheRest) {
  write("empty.ptx", "");
  write("cut.ptx", early_reads({2}).substr(0, 200));
  write("notes.txt", "hello");
  write("noise.bin", std::string("\x00\xff\x13\x80", 4));
  write("deep.ptx", kernel(std::string(300, '{') + std::string(300, '}')));
  write("huge.ptx", kernel(""));
  std::filesystem::resize_file(folder_ / "huge.ptx", kMaxCodeBytes + 1);
  const Result result = check("empty.ptx cut.ptx notes.txt noise.bin deep.ptx huge.ptx missing.ptx early.ptx");
  EXPECT_EQ(result.code, 2);
  for (const char* message :
       {"empty.ptx: the file is empty", "cut.ptx: line 9: the file ends", "notes.txt: it is not PTX",
        "noise.bin: it is not PTX", "deep.ptx: line 10: braces nest deeper than the limit of 256",
        "huge.ptx: it is larger than the limit of 256 MiB", "missing.ptx: No such file"}) {
    EXPECT_TRUE(says(result.err, message));
  }
  EXPECT_TRUE(says(result.out, "[pdl-early-read]"));
}

TEST_F(CheckCommand, LimitsWhatArchivesUnpackTo) {
  ASSERT_TRUE(succeeds(shell("cp early.ptx 0.zip; for i in 1 2 3 4 5; do '" PLUMB_CMAKE
                             "' -E tar cf $i.zip --format=zip $((i - 1)).zip; done")));
  EXPECT_EQ(check("4.zip").code, 1);
  expect_refusal("5.zip", "archives nest deeper than the limit of 4");
  write("bomb.a", "!<arch>\nbig.o/          0           0     0     644     9999999998`\n");
  expect_refusal("bomb.a", "bomb.a: it unpacks to more than the limit of 8 GiB");
}

// Triton's own output for two kernels, of which one loads before gdc_wait().
TEST_F(CheckCommand, ReadsTritonsCache) {
  const Result result = check("'" + kFolder + "/triton_cache'");
  EXPECT_EQ(result.code, 1) << result.err;
  EXPECT_TRUE(says(result.out, "kernels.py:14: error: global memory is read through argument 0"));
  EXPECT_TRUE(says(result.out, "\n1 error, 0 warnings\ncoverage: 2 kernels (2 with PDL) in 2 PTX files"));
}

TEST_F(CheckCommand, SearchesFoldersAndPassesOverOtherFiles) {
  write("cache/größe/k.ptx", early_reads({2}));
  write("cache/größe/k.json", "{}");
  const Result result = check("cache");
  EXPECT_EQ(result.code, 1) << result.err;
  EXPECT_TRUE(says(result.out, "cache/größe/k.ptx"));
}

TEST_F(CheckCommand, WritesJsonAndSarifWhateverTheNames) {
  write("odd.ptx", early_reads({2}, R"(/src/a \"b\" \377.cu)"));
  const auto json = nlohmann::json::parse(check("--format json odd.ptx").out);
  EXPECT_EQ(json["findings"][0]["file"].get<std::string>(), "/src/a \"b\" \xEF\xBF\xBD.cu");
  EXPECT_EQ(json["findings"][0]["origins"].dump(), R"([{"argument":0,"offset":0}])");
  EXPECT_EQ(json["coverage"]["contract"].get<int>(), 1);

  const auto run = nlohmann::json::parse(check("--format sarif odd.ptx").out)["runs"][0];
  const auto& result = run["results"][0];
  EXPECT_EQ(run["tool"]["driver"]["rules"][result["ruleIndex"].get<int>()]["id"].get<std::string>(), "pdl-early-read");
  EXPECT_EQ(result["locations"][0]["physicalLocation"].dump(),
            R"({"artifactLocation":{"uri":"file:///src/a%20%22b%22%20%FF.cu"},"region":{"startLine":2}})");
}

TEST_F(CheckCommand, AllowsByArgumentOrLine) {
  const auto code_with = [&](const std::string& condition) {
    write("plumb.toml", "\xEF\xBB\xBF[[allow]]\r\nrule = 'pdl-early-read'\r\nreason = 'weights'\r\n" + condition);
    return check("--config plumb.toml early.ptx").code;
  };
  for (const char* condition : {"argument = 'arg0'", "line = 'gemm.cu:2'", "line = 'gemm.cu:90'", "kernel = 'k'"})
    EXPECT_EQ(code_with(condition), 0) << condition;
  for (const char* condition :
       {"argument = 'arg1'", "argument = 'arg0[8]'", "line = 'mm.cu:2'", "line = 'gemm.cu:2'\nkernel = 'z'"}) {
    EXPECT_EQ(code_with(condition), 1) << condition;
  }
  EXPECT_TRUE(says(check("--config plumb.toml early.ptx").err, "plumb.toml: line 1: the allowance matches no finding"));
}

TEST_F(CheckCommand, RefusesABadConfiguration) {
  const std::pair<const char*, const char*> cases[] = {
      {"[[allow]]\nrule = 'pdl-early-read'\nkernel = 'k'", "line 1: the entry needs one 'reason'"},
      {"[[allow]]\nrule = 'pdl-early-read'\nreason = 'all'", "line 1: an allowance needs"},
      {"\n[[fact]]\nassume = 'arg0%'\nreason = 'r'", "line 2: 'arg0%' is no fact"},
      {"[[fact]]\nasume = 'arg0=0'\nreason = 'r'", "line 2: 'asume' is not one of"},
      {"version = 2", "line 1: this plumb-check reads version = 1"},
      {"pdl = [", "line 1"}};
  for (const auto& [text, message] : cases) {
    write("plumb.toml", text);
    expect_refusal("--config plumb.toml clean.ptx", std::string("plumb.toml: ") + message);
  }
}

TEST_F(CheckCommand, BaselineSurvivesARecompileAndFailsOnlyWhatIsNew) {
  ASSERT_TRUE(succeeds(check("--write-baseline known.json early.ptx")));
  write("moved.ptx", "\n\n" + early_reads({40, 40}, "/elsewhere/gemm.cu"));
  EXPECT_TRUE(says(check("--baseline known.json moved.ptx").out, "0 errors, 0 warnings, 1 in the baseline"));
  write("more.ptx", early_reads({2, 5}));
  EXPECT_TRUE(check("--baseline known.json more.ptx").out.starts_with("gemm.cu:5: error"));

  const std::string recorded = read(folder_ / "known.json");
  EXPECT_EQ(check("--write-baseline known.json more.ptx missing.ptx").code, 2);
  EXPECT_EQ(read(folder_ / "known.json"), recorded);
  write("first.json", R"({"version": 1, "findings": {"pdl-early-read in k at gemm.cu arg0[0]": [2]}})");
  EXPECT_TRUE(succeeds(check("--baseline first.json early.ptx")));
  write("later.json", R"({"version": 2})");
  expect_refusal("--baseline later.json early.ptx", "later.json: its version is 2");
  expect_refusal("--baseline gemm.cu early.ptx", "gemm.cu: it is not a baseline");
}

TEST_F(CheckCommand, CMakeFunctionFailsTheBuildUntilTheKernelIsFixed) {
  REQUIRE_TOOL("nvcc");
  REQUIRE_TOOL("cuobjdump");
  REQUIRE_TOOL("nvdisasm");
  write("CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.25)\nproject(user CUDA)\ninclude(\"" + kFolder +
            "/../../cmake/PlumbCheck.cmake\")\nadd_library(kernels k.cu)\nplumb_check(kernels ASSUME arg1%4=0)\n");
  write("k.cu", read(kFolder + "/hazards/pdl_read_direct.bad.cu"));
  ASSERT_TRUE(succeeds(
      shell("'" PLUMB_CMAKE "' -B build -DCMAKE_CUDA_ARCHITECTURES=90 -DPLUMB_CHECK_EXECUTABLE=" PLUMB_CHECK_COMMAND)));
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Result result = shell("'" PLUMB_CMAKE "' --build build");
    EXPECT_NE(result.code, 0);
    EXPECT_TRUE(says(result.out, "[pdl-early-read]"));
  }
  write("k.cu", read(kFolder + "/hazards/pdl_read_direct.good.cu"));
  EXPECT_TRUE(succeeds(shell("'" PLUMB_CMAKE "' --build build")));
}

}  // namespace
}  // namespace plumb::check::test
