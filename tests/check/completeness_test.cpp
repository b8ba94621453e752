// Exit code 0 means checked and clean, and the time that it takes grows no faster than the input.
#include <sys/resource.h>

#include <functional>

#include "support.hpp"

namespace plumb::check::test {
namespace {

const std::string kWait = "griddepcontrol.wait;\n", kRead = "ld.global.u32 %r2, [%rd0];\n";

class CheckCompleteness : public InFolder {
 protected:
  int code_of(const std::string& body, const std::string& options = "") const {
    write("k.ptx", kernel(body));
    return check(options + " k.ptx").code;
  }
};

TEST_F(CheckCompleteness, AWaitThatSomeBlockSizeSkipsNeedsTheSize) {
  const std::string body = "setp.eq.u32 %p1, %r1, 64; @%p1 " + kWait + "bar.sync 0;" + kRead;
  EXPECT_EQ(code_of(body), 3);
  EXPECT_TRUE(says(check("k.ptx").out, "in a block of at most 64 threads"));
  EXPECT_EQ(code_of(body, "--assume block.x=128"), 0);
  EXPECT_EQ(code_of(body, "--assume block.x=64"), 1);
  const std::string rows = "mov.u32 %r2, %tid.y; setp.eq.u32 %p1, %r2, 1; @%p1 " + kWait + "bar.sync 0;" + kRead;
  EXPECT_EQ(code_of(rows), 3);
  EXPECT_EQ(code_of(rows, "--assume block.x=32 --assume block.y=2"), 0);
  EXPECT_EQ(code_of(rows, "--assume block.x=32"), 1);
  EXPECT_EQ(code_of("setp.eq.u32 %p1, %r1, 31; @%p1 " + kWait + "bar.sync 0;" + kRead), 0);
  for (const char* facts : {"block.w=1", "block.x=0", "block.x=64 --assume block.y=64", "grid.x%2=0", "'arg1<=-1'"})
    EXPECT_EQ(code_of("", std::string("--assume ") + facts), 2) << facts;
}

TEST_F(CheckCompleteness, AJumpTableSendsEachWarpToItsOwnArm) {
  const auto roles = [](const std::string& selector) {
    return selector + "; T: .branchtargets WAITS, READS, END; brx.idx %r2, T; WAITS: " + kWait +
           "bar.arrive 1, 64; bra END; READS: bar.sync 1, 64;" + kRead + "END:";
  };
  EXPECT_EQ(code_of(roles("shr.u32 %r2, %r1, 5; min.u32 %r2, %r2, 2")), 0);
  EXPECT_EQ(code_of(roles("shr.u32 %r2, %r1, 6; min.u32 %r2, %r2, 2")), 1);  // Two warps read, and need no other.
}

TEST_F(CheckCompleteness, BlamesOnlyALoopThatComesBeforeTheAccess) {
  const std::string read = "setp.lt.s32 %p1, %r0, 1; @%p1 bra READ;" + kRead + "READ: ";
  const std::string loop = "mov.u32 %r8, 0; setp.lt.s32 %p2, %r0, 9; @%p2 bra DONE; INNER: " + kWait +
                           "add.u32 %r8, %r8, 1; setp.lt.s32 %p2, %r8, %r0; @%p2 bra INNER; DONE: ";
  const auto report = [&](const std::string& tile) {
    EXPECT_EQ(code_of("mov.u32 %r9, 0; OUTER: setp.eq.u32 %p4, %r1, 9; @%p4 ret; " + tile + kWait +
                      "add.u32 %r9, %r9, 1; setp.lt.s32 %p3, %r9, %r0; @%p3 bra OUTER;"),
              1);
    return check("k.ptx").out;
  };
  EXPECT_TRUE(says(report(loop + read), "runs zero times"));
  EXPECT_FALSE(says(report(read + loop), "runs zero times"));
}

TEST_F(CheckCompleteness, CodeThatItCannotReadIsIncompleteUntilAllowed) {
  EXPECT_EQ(code_of("frobnicate.global [%rd0];"), 3);
  write("plumb.toml", "[[allow]]\nrule = 'misaligned-access'\nkernel = 'k'\nreason = 'r'");
  EXPECT_TRUE(succeeds(check("--config plumb.toml k.ptx")));
  write("call.ptx", kernel("call elsewhere;" + kWait, ".extern .func elsewhere();"));
  EXPECT_EQ(check("call.ptx").code, 3);
  EXPECT_TRUE(succeeds(check("--write-baseline known.json call.ptx")));
}

TEST_F(CheckCompleteness, OpensTarFilesAndCompressedOnes) {
  REQUIRE_TOOL("gzip");
  write("bad.ptx", kernel(kRead + kWait));
  write("in/good.ptx", kernel(""));
  write("notes.txt", "hello");
  ASSERT_TRUE(succeeds(shell("gzip < notes.txt > in/notes.gz && gzip < /dev/null > in/empty.gz")));
  EXPECT_TRUE(succeeds(check("in")));
  for (const std::string flags : {"cf", "czf", "cjf", "cJf"}) {
    ASSERT_TRUE(succeeds(shell("'" PLUMB_CMAKE "' -E tar " + flags + " in/packed notes.txt bad.ptx")));
    EXPECT_EQ(check("in").code, 1) << flags;
  }
  ASSERT_TRUE(succeeds(shell("gzip < bad.ptx > in/packed")));
  EXPECT_EQ(check("in").code, 1);
  std::filesystem::resize_file(folder_ / "in/packed", 100);
  EXPECT_EQ(check("in").code, 2);
}

TEST_F(CheckCompleteness, SaysWhatIsOnlyLtoIrAndSelectsAFamily) {
  for (const char* tool : {"nvcc", "cuobjdump", "nvdisasm"}) REQUIRE_TOOL(tool);
  write("in/good.ptx", kernel(""));
  write("k.cu", "__global__ void k(int* p) { p[1] = p[0]; }");
  ASSERT_TRUE(succeeds(
      shell("nvcc -gencode arch=compute_90,code=lto_90 -gencode arch=compute_120f,code=sm_120f -dc k.cu -o in/k.o")));
  const Result all = check("in");
  EXPECT_EQ(all.code, 3);
  EXPECT_TRUE(says(all.err, "in/k.o: some of its code for sm_90 is only LTO-IR"));
  for (const std::string arch : {"sm_120f", "sm_120"}) {
    const Result family = check("in --arch " + arch);
    EXPECT_TRUE(succeeds(family));
    EXPECT_TRUE(says(family.out, "1 kernel (0 with PDL) in 0 PTX files and 1 cubin"));
  }
  EXPECT_EQ(check("in --arch sm_120a").code, 3);
}

TEST_F(CheckCompleteness, BaselineWithoutLinesCountsSites) {
  ASSERT_EQ(code_of(kRead + kRead + kWait, "--write-baseline known.json"), 0);
  EXPECT_EQ(code_of(kRead + kWait, "--baseline known.json"), 0);
  EXPECT_EQ(code_of(kRead + kRead + kRead + kWait, "--baseline known.json"), 1);
  write("old.json", R"({"version": 2, "findings": {"pdl-early-read in k arg0[0]": {"": [[]]}}})");
  const Result old = check("--baseline old.json k.ptx");
  EXPECT_TRUE(succeeds(old));
  EXPECT_TRUE(says(old.err, "old.json has no counts of sites"));
}

TEST_F(CheckCompleteness, BaselineTakesNoErrorForAKnownWarning) {
  const auto with_first = [](int bytes) {
    return kernel(".shared .align 4 .b8 a[" + std::to_string(bytes) +
                  "]; .shared .align 4 .b8 b[64];\n.loc 1 5 1\n"
                  "st.shared.u32 [a], 0; st.shared.v2.u64 [b], {0, 0};") +
           ".file 1 \"k.cu\"\n";
  };
  write("lucky.ptx", with_first(16));
  write("wrong.ptx", with_first(20));
  ASSERT_TRUE(succeeds(check("--write-baseline known.json lucky.ptx")));
  EXPECT_EQ(check("--baseline known.json wrong.ptx").code, 1);
}

TEST_F(CheckCompleteness, RefusesDeepKeysAndValuesButNotDotsInText) {
  const std::string dots(1000, '.');
  std::string key = "a";
  for (int i = 0; i < 200000; ++i) key += ".a";
  for (const std::string& text :
       {key + " = 1", '[' + key + ']', "x = {" + key + " = 1}", R"(x = """a""""; )" + key + " = 1"}) {
    write("plumb.toml", text);
    EXPECT_EQ(code_of("", "--config plumb.toml"), 2);
  }
  write("plumb.toml", "# it's" + dots + "\n[[fact]]\nassume = 'arg1=1'\nreason = \"\"\"\\\"\"\" '" + dots + "\"\"\"");
  EXPECT_EQ(code_of("", "--config plumb.toml"), 0);
  const std::string deep = std::string(200000, '[') + std::string(200000, ']');
  for (const std::string& text :
       {deep, "{\"version\": " + deep + '}', R"({"version": 2, "findings": {"a": {"b": )" + deep + "}}}"}) {
    write("known.json", text);
    EXPECT_EQ(code_of("", "--baseline known.json"), 2);
  }
}

class CheckGrowth : public InFolder {
 protected:
  using Piece = std::function<std::string(const std::string& number)>;

  static std::string repeat(int count, const Piece& piece) {
    std::string text;
    for (int i = 0; i < count; ++i) text += piece(std::to_string(i));
    return text;
  }

  void write_kernels(int count) const {
    const std::string text = kernel(kRead + kWait);
    const size_t name = text.find("k("), start = text.find(".visible");
    write("k.ptx", text.substr(0, start) + repeat(count, [&](const std::string& i) {
                     return text.substr(start, name - start) + "kernel_" + i + '_' + text.substr(name + 1);
                   }));
  }

  // `prepare` writes the files for a size, and returns the options. Quadratic time would be 100 times as long.
  void expect_linear(int size, const std::function<std::string(int)>& prepare) const {
    const auto children_seconds = [] {
      rusage usage{};
      getrusage(RUSAGE_CHILDREN, &usage);
      return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
             1e-6 * static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
    };
    const auto seconds = [&](int count) {
      const std::string options = prepare(count);
      const double start = children_seconds();
      EXPECT_TRUE(succeeds(check(options + " k.ptx")));
      return children_seconds() - start;
    };
    const double small = seconds(size);
    EXPECT_LT(seconds(10 * size), 25 * small);
  }
};

TEST_F(CheckGrowth, OfBaselines) {
  expect_linear(500, [&](int count) {
    write_kernels(count);
    EXPECT_TRUE(succeeds(check("--write-baseline known.json k.ptx")));
    return "--baseline known.json";
  });
}

TEST_F(CheckGrowth, OfAllowancesAndFacts) {
  expect_linear(300, [&](int count) {
    write_kernels(count);
    write("plumb.toml", repeat(count, [](const std::string& i) {
            return "[[allow]]\nrule = 'pdl-early-read'\nreason = 'r'\nkernel = 'kernel*_" + i +
                   "_'\n[[fact]]\nassume = 'arg1=" + i + "'\nreason = 'r'\nkernel = '^kernel_" + i + "_$'\n";
          }));
    return "--config plumb.toml";
  });
}

TEST_F(CheckGrowth, OfNestedLoops) {
  expect_linear(1000, [&](int count) {
    const auto open = [](const std::string& i) { return "mov.u32 %i" + i + ", 0; L" + i + ":\n"; };
    const auto close = [&](const std::string& depth) {
      const std::string i = std::to_string(count - 1 - std::stoi(depth));
      return "add.u32 %i" + i + ", %i" + i + ", 1; setp.lt.u32 %p1, %i" + i + ", %r0; @%p1 bra L" + i + ";\n";
    };
    write("k.ptx", kernel(".reg .b32 %i<" + std::to_string(count) + ">;" + repeat(count, open) + kWait + kRead +
                          repeat(count, close)));
    return "";
  });
}

}  // namespace
}  // namespace plumb::check::test
