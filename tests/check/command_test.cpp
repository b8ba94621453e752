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

// Reads through p before the wait, on line 2 of a helper, once for each chain of two callers.
std::string early_calls(const std::vector<std::pair<int, int>>& middle_and_outer, const std::string& name = "k") {
  std::string body;
  for (const auto& [middle, outer] : middle_and_outer) {
    const std::string caller = "1 " + std::to_string(middle) + " 1", top = "1 " + std::to_string(outer) + " 1";
    body.append(".loc ")
        .append(top)
        .append("\n.loc ")
        .append(caller)
        .append(", function_name g, inlined_at ")
        .append(top);
    body.append("\n.loc 1 2 1, function_name f, inlined_at ").append(caller).append("\nld.global.u32 %r2, [%rd0];\n");
  }
  std::string text = kernel(body + "griddepcontrol.wait;") + ".file 1 \"gemm.cu\"\n";
  return text.replace(text.find(" k("), 2, ' ' + name);
}

// Whether `now` has every field of `before`, with the same type.
bool keeps_fields(const nlohmann::json& before, const nlohmann::json& now) {
  if (before.type() != now.type()) return false;
  const auto is_kept = [&](const nlohmann::json& element) {
    return std::any_of(now.begin(), now.end(), [&](const auto& other) { return keeps_fields(element, other); });
  };
  if (before.is_array()) return std::all_of(before.begin(), before.end(), is_kept);
  for (auto field = before.begin(); before.is_object() && field != before.end(); ++field) {
    if (!now.contains(field.key()) || !keeps_fields(*field, now[field.key()])) return false;
  }
  return true;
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
            R"(summary: 1 error in 1 kernel
  pdl-early-read: 1 error in 1 kernel

gemm.cu:2: error: global memory is read through argument 0 before griddepcontrol.wait [pdl-early-read]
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

TEST_F(CheckCommand, TakesItsWordForPdlAndTensorMaps) {
  EXPECT_TRUE(says(check("--pdl k clean.ptx").out, "[pdl-missing-wait]"));
  write("tile.ptx", kernel("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%rd0, {0}], [256];"));
  EXPECT_TRUE(succeeds(check("--swizzle 32 tile.ptx")));
  write("box.ptx", kernel("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%rd0, {4}], [256];"));
  EXPECT_TRUE(says(check("--contracts box.ptx").out, "TMA box, 4, times the element's size must be a multiple of 16"));
  EXPECT_TRUE(succeeds(check("--element-size 4 box.ptx")));
  EXPECT_EQ(check("--element-size 2 box.ptx").code, 1);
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
  for (const auto& rule : run["tool"]["driver"]["rules"]) EXPECT_FALSE(rule.at("fullDescription").at("text").empty());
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
  EXPECT_TRUE(says(check("--baseline known.json more.ptx").out, "1 error in 1 kernel\n\ngemm.cu:5: error"));

  const std::string recorded = read(folder_ / "known.json");
  EXPECT_EQ(check("--write-baseline known.json more.ptx missing.ptx").code, 2);
  EXPECT_EQ(read(folder_ / "known.json"), recorded);
  write("first.json", R"({"version": 1, "findings": {"pdl-early-read in k at gemm.cu arg0[0]": [2]}})");
  EXPECT_TRUE(succeeds(check("--baseline first.json early.ptx")));
  write("second.json", R"({"version": 2, "findings": {"pdl-early-read in k arg0[0]": {"gemm.cu": [[2, 90]]}}})");
  EXPECT_TRUE(says(check("--baseline second.json more.ptx").out, "1 error, 0 warnings, 1 in the baseline"));
  write("later.json", R"({"version": 3})");
  expect_refusal("--baseline later.json early.ptx", "later.json: its version is 3");
  expect_refusal("--baseline gemm.cu early.ptx", "gemm.cu: it is not a baseline");
}

TEST_F(CheckCommand, BaselineFailsANewCallOfAKnownHelper) {
  write("before.ptx", early_calls({{50, 90}}));
  ASSERT_TRUE(succeeds(check("--write-baseline known.json before.ptx")));
  write("moved.ptx", early_calls({{51, 93}}));
  EXPECT_TRUE(succeeds(check("--baseline known.json moved.ptx")));
  for (const auto& [call, line] : {std::pair{std::pair{50, 91}, "gemm.cu:91"}, {{52, 90}, "gemm.cu:52"}}) {
    write("more.ptx", early_calls({{50, 90}, call}));
    const Result result = check("--baseline known.json more.ptx");
    EXPECT_TRUE(says(result.out, "1 error, 0 warnings, 1 in the baseline"));
    EXPECT_TRUE(says(result.out, line));
  }
}

TEST_F(CheckCommand, BaselineHoldsWithAndWithoutLineInformation) {
  write("bare.ptx", kernel("ld.global.u32 %r2, [%rd0];\ngriddepcontrol.wait;"));
  write("writes.ptx", kernel("st.global.u32 [%rd0], 0;\ngriddepcontrol.wait;"));
  write("header.ptx", early_reads({2}, "other.cuh"));
  ASSERT_TRUE(succeeds(check("--write-baseline bare.json bare.ptx")));
  ASSERT_TRUE(succeeds(check("--write-baseline lines.json early.ptx")));
  EXPECT_TRUE(succeeds(check("--baseline bare.json early.ptx")));
  EXPECT_TRUE(succeeds(check("--baseline lines.json bare.ptx")));
  EXPECT_EQ(check("--baseline lines.json writes.ptx").code, 1);
  EXPECT_EQ(check("--baseline lines.json header.ptx").code, 1);
}

TEST_F(CheckCommand, WritesABaselineOverNothingElse) {
  write("report.json", check("--format json early.ptx").out);
  write("later.json", R"({"version": 3})");
  for (const std::string name : {"clean.ptx", "report.json", "later.json"}) {
    const std::string contents = read(folder_ / name);
    expect_refusal("--write-baseline " + name + " early.ptx", name + ": --write-baseline replaces only a baseline");
    EXPECT_EQ(read(folder_ / name), contents);
  }
  expect_refusal("--write-baseline nowhere/known.json early.ptx", "nowhere/known.json: cannot write it: No such file");

  write("known.json", "");
  write("known.json.new", "mine");
  std::filesystem::create_symlink("known.json", folder_ / "link.json");
  EXPECT_TRUE(succeeds(check("--write-baseline known.json clean.ptx")));
  EXPECT_TRUE(succeeds(check("--write-baseline link.json early.ptx")));
  EXPECT_TRUE(succeeds(check("--baseline known.json early.ptx")));
  EXPECT_EQ(read(folder_ / "known.json.new"), "mine");
}

// plumb-check 0.1 wrote the baseline and the report, given the kernels and the configuration. Never regenerate them.
TEST_F(CheckCommand, KeepsTheMeaningOfWhatTheFirstReleaseStored) {
  std::filesystem::copy(kFolder + "/stored_0_1", folder_);
  const std::string run = "--config plumb.toml kernels.ptx ";
  const Result all = check(run + "--format json");
  EXPECT_EQ(all.code, 1);
  EXPECT_TRUE(all.err.starts_with("coverage")) << all.err;
  const auto before = nlohmann::json::parse(read(folder_ / "report.json")), now = nlohmann::json::parse(all.out);
  EXPECT_TRUE(keeps_fields(before, now));
  for (const char* field : {"version", "allowed"}) EXPECT_EQ(now[field].dump(), before[field].dump());
  EXPECT_TRUE(says(check(run + "--baseline baseline.json").out, "0 errors, 0 warnings, 1 allowed, 7 in the baseline"));

  // It knows the innermost lines, and takes a second one as new. Writing it again brings it up to date.
  ASSERT_TRUE(succeeds(shell("sed '0,/.loc\t1 1 /s//.loc\t1 30 /' kernels.ptx > more.ptx")));
  const Result more = check("--config plumb.toml --baseline baseline.json kernels.ptx more.ptx");
  EXPECT_TRUE(says(more.out, "\n\nkernels.cu:30: error"));
  EXPECT_TRUE(says(more.out, "\n1 error"));
  ASSERT_TRUE(succeeds(check(run + "--write-baseline baseline.json")));
  EXPECT_TRUE(says(read(folder_ / "baseline.json"), "\"version\": 2"));
  EXPECT_TRUE(succeeds(check(run + "--baseline baseline.json")));
}

// A plumb-check that did not yet count sites wrote this baseline, from the same inputs. Never regenerate it.
TEST_F(CheckCommand, KeepsTheMeaningOfABaselineOfVersion2) {
  std::filesystem::copy(kFolder + "/stored_0_1", folder_);
  const std::string run = "--config plumb.toml --baseline baseline_2.json kernels.ptx ";
  const Result same = check(run);
  EXPECT_TRUE(says(same.out, "0 errors, 0 warnings, 1 allowed, 7 in the baseline"));
  EXPECT_EQ(same.err, "");
  ASSERT_TRUE(succeeds(shell("sed '0,/.loc\t1 1 /s//.loc\t1 30 /' kernels.ptx > more.ptx")));
  EXPECT_EQ(check(run + "more.ptx").code, 1);
}

TEST_F(CheckCommand, MergesKernelsButNotCallSites) {
  for (const std::string name : {"a", "b", "c", "d", "e"})
    write("same/" + name + ".ptx", early_calls({{50, 90}}, name));
  write("other.ptx", early_calls({{50, 91}, {51, 91}}));
  const std::string text = check("same other.ptx").out;
  EXPECT_TRUE(says(text, "a; 5 sites like it in 5 kernels\n  also in b\n  also in c\n  also in d\n  and in 1 more"));
  EXPECT_TRUE(says(text, "gemm.cu:50\n  inlined at gemm.cu:91"));
  EXPECT_TRUE(says(text, "gemm.cu:51\n  inlined at gemm.cu:91"));
  EXPECT_TRUE(says(text, "\n3 errors"));
  EXPECT_EQ(nlohmann::json::parse(check("--format json same").out)["findings"][0]["other_kernels"][3].dump(),
            R"({"kernel":"e","symbol":"e"})");
  EXPECT_TRUE(says(check("--format sarif same").out, R"("decoratedName": "e")"));
}

TEST_F(CheckCommand, WarnsOfIdleEntriesUnlessTheirKernelsAreLeftOut) {
  write("other.ptx", early_calls({{50, 90}}, "other"));
  write("plumb.toml", R"(pdl = 'other'
[[fact]]
kernel = 'other'
assume = 'arg0%16=0'
reason = 'r'
[[allow]]
rule = 'pdl-early-read'
kernel = 'other'
reason = 'r'
[[fact]]
kernel = 'typo'
assume = ['arg0%16=0', 'arg1=4']
reason = 'r'
[[fact]]
kernel = 'k'
assume = 'arg7=4'
reason = 'r'
)");
  for (const std::string filter : {"", "--kernel k"}) {
    const Result result = check(filter + " --config plumb.toml clean.ptx other.ptx");
    EXPECT_EQ(result.code, 0);
    EXPECT_EQ(result.err, R"(plumb-check: warning: plumb.toml: line 10: no kernel was checked that 'typo' matches
plumb-check: warning: plumb.toml: line 14: no kernel that 'k' matches has the argument that the fact arg7=4 is about, with room for its value
)");
  }
}

TEST_F(CheckCommand, FactsContradictEachOtherOnlyWithinAKernel) {
  write("other.ptx", early_calls({}, "other"));
  const std::string fact = "[[fact]]\nkernel = 'other'\nassume = 'arg0%16=0'\nreason = 'r'\n";
  write("plumb.toml", fact);
  const std::string run = "--config plumb.toml clean.ptx other.ptx ";
  EXPECT_TRUE(succeeds(check(run + "--assume arg0%16=8 --kernel k")));
  expect_refusal(run + "--assume arg0%16=8",
                 "arg0%16=8 and arg0%16=0 (plumb.toml: line 1) contradict each other in other");
  write("plumb.toml", fact + "[[fact]]\nkernel = 'oth'\nassume = 'arg0%16=8'\nreason = 'r'\n");
  expect_refusal(run, "contradict each other in other; only one of them was used", 0);
}

TEST_F(CheckCommand, SaysWhichFilterSelectsNothing) {
  expect_refusal("--arch sm_80,sm_90 clean.ptx", "warning: no code was checked that --arch sm_80 selects", 0);
  expect_refusal("--kernel k --kernel typo clean.ptx", "warning: no kernel was checked that --kernel 'typo' matches",
                 0);
  EXPECT_EQ(check("--arch compute_90a,90 --kernel k --kernel '^k$' clean.ptx").err, "");
  for (const std::string arch : {"sm_80;sm_90", "sm_80 sm_90", "90-real", "12.0"})
    expect_refusal("--arch '" + arch + "' clean.ptx", "'" + arch + "' is no architecture");
  EXPECT_TRUE(says(check("--format json --kernel k --kernel typo clean.ptx").out, "--kernel 'typo'"));
  EXPECT_TRUE(says(check("--format sarif --kernel k --kernel typo clean.ptx").out, "--kernel 'typo'"));
}

TEST_F(CheckCommand, NamesBadMembersOfArchives) {
  write("empty.ptx", "");
  write("text.cubin", "hello");
  ASSERT_TRUE(succeeds(shell("'" PLUMB_CMAKE "' -E tar cf k.whl --format=zip empty.ptx text.cubin gemm.cu early.ptx")));
  const Result result = check("k.whl");
  EXPECT_EQ(result.code, 2);
  EXPECT_TRUE(says(result.err, "k.whl(empty.ptx): the file is empty"));
  EXPECT_TRUE(says(result.err, "k.whl(text.cubin): it is not PTX"));
  EXPECT_FALSE(says(result.err, "gemm.cu"));
  EXPECT_TRUE(says(result.out, "[pdl-early-read]"));
}

TEST_F(CheckCommand, FollowsThinArchives) {
  REQUIRE_TOOL("ar");
  ASSERT_TRUE(succeeds(
      shell("mkdir lib && ar rcsT lib/thin.a clean.ptx early.ptx && head -c 70 lib/thin.a > lib/cut && '" PLUMB_CMAKE
            "' -E tar cf lib/k.whl --format=zip lib/thin.a")));
  EXPECT_TRUE(says(check("lib/thin.a").out, "lib/thin.a(../early.ptx)"));
  EXPECT_TRUE(says(check(".").out, "in 2 PTX files"));
  expect_refusal("lib/cut", "lib/cut: the archive is truncated");
  expect_refusal("lib/k.whl", "k.whl(lib/thin.a): it is a thin archive within an archive");
  std::filesystem::remove(folder_ / "clean.ptx");
  expect_refusal("lib/thin.a", "lib/thin.a(../clean.ptx): No such file");
}

TEST_F(CheckCommand, ChecksLinkedFilesOnceAndSaysWhichLinksItLeaves) {
  write("in/k.ptx", kernel(""));
  write("out/k.ptx", early_reads({2}));
  ASSERT_TRUE(succeeds(shell("cd in && ln -s k.ptx same.ptx && ln -s . self && ln -s ../out away")));
  const Result result = check("in");
  EXPECT_EQ(result.err, "plumb-check: incomplete: in/away: a link to a folder is followed only if it is named\n");
  EXPECT_EQ(result.code, 3);
  EXPECT_TRUE(says(result.out, "in 1 PTX file"));
  EXPECT_EQ(check("in in/away").code, 1);
  EXPECT_EQ(check("in in/away").err, "");
  std::filesystem::create_symlink("gone", folder_ / "in/dangling.cubin");
  expect_refusal("in", "in/dangling.cubin: No such file");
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
