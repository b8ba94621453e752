// Real compilers' output: the faulty and fixed pairs, their variations, and CUTLASS.
#include <cstdlib>
#include <set>

#include "read/words.hpp"
#include "support.hpp"

namespace plumb::check::test {
namespace {

using Errors = std::set<std::string>;  // "12 misaligned-access"

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) lines.emplace_back(take_until(text, '\n'));
  return lines;
}

Errors errors_in(const Result& result) {
  Errors errors;
  for (const std::string& line : lines_of(result.out)) {
    if (!contains(line, ": error: ")) continue;
    const size_t rule = line.rfind('[') + 1;
    errors.insert(std::to_string(std::stoi("0" + after(line, ".cu:"))) + " " +
                  line.substr(rule, line.size() - rule - 1));
  }
  return errors;
}

class Compiled : public InFolder {
 protected:
  void SetUp() override {
    REQUIRE_TOOL("nvcc");
    REQUIRE_TOOL("nvdisasm");
  }

  // Leaves k.ptx and k.cubin.
  Result compile(const std::string& source, const std::string& arch, const std::string& options,
                 const std::string& nvcc = "nvcc") {
    const std::string target = " -gencode=arch=compute_" + arch.substr(3) + ",code=" + arch;
    return shell("'" + nvcc + "' -w -cubin --keep " + options + target + " '" + source +
                 "' -o k.cubin && mv *.ptx k.ptx");
  }
};

class CheckHazard : public Compiled, public testing::WithParamInterface<std::string> {};

TEST_P(CheckHazard, GetsItsVerdictAndLine) {
  const std::string stem = kFolder + "/hazards/" + GetParam();
  for (const std::string twin : {".bad.cu", ".good.cu"}) {
    const std::string path = stem + twin, source = read(path);
    Errors expected;
    const std::vector<std::string> lines = lines_of(source);
    for (size_t i = 0; i < lines.size(); ++i) {
      if (contains(lines[i], "// <- here")) expected.insert(std::to_string(i + 1) + " " + after(source, "// expect: "));
    }
    ASSERT_EQ(expected.empty(), twin == ".good.cu");
    std::string facts;
    const std::string assumed = after(source, "// assume: ");
    for (std::string_view rest = assumed; !rest.empty();) facts.append(" --assume ").append(take_until(rest, ' '));

    ASSERT_TRUE(succeeds(shell("rm -f k.ptx")));
    ASSERT_TRUE(succeeds(compile(path, after(source, "// arch: "), "-O3 -lineinfo")));
    for (const std::string input : {"k.ptx", "k.cubin"}) {
      const Result result = check(input + facts);
      const bool only_in_sass = input == "k.ptx" && after(source, "// level: ") == "sass";
      EXPECT_EQ(errors_in(result), only_in_sass ? Errors{} : expected) << result.out;
      EXPECT_EQ(result.code, only_in_sass || expected.empty() ? 0 : 1) << result.err;
      EXPECT_EQ(contains(result.out, "[pdl-noncoherent-load]"), only_in_sass) << result.out;
      EXPECT_TRUE(says(result.out, " 0 (0.0%) undecided"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Pairs, CheckHazard,
                         testing::Values("cp_async_padded_row", "ldmatrix_member", "local_fragment",
                                         "mbarrier_after_floats", "param_tensor_map", "pdl_read_callee",
                                         "pdl_read_direct", "pdl_read_first_trip", "pdl_read_hoisted",
                                         "pdl_read_one_branch", "pdl_warp_roles", "pdl_write_clear", "row_pitch_vector",
                                         "workspace_tensor_map", "offset_row_stride", "race_reduce_twice",
                                         "async_store_reuse", "proxy_bulk_store", "barrier_in_tree"),
                         [](const auto& test) { return test.param; });

// "order_90a" is order.cu for sm_90a, and a last "_G" asks for a debug build.
class CheckVariations : public Compiled, public testing::WithParamInterface<std::string> {};

TEST_P(CheckVariations, HaveErrorsOnTheMarkedLinesOnly) {
  const bool debug = GetParam().ends_with("_G");
  const std::string name = GetParam().substr(0, GetParam().size() - (debug ? 2 : 0));
  const std::string path = kFolder + "/variations/" + name.substr(0, name.rfind('_')) + ".cu";
  const std::vector<std::string> lines = lines_of(read(path));
  Errors expected;
  std::string config;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (contains(lines[i], "// <- ")) expected.insert(std::to_string(i + 1) + " " + after(lines[i], "// <- "));
    const std::string facts = after(lines[i], "// assume: ");
    for (std::string_view rest = facts; !rest.empty();) {
      const std::string kernel = lines[i + 1].substr(7, lines[i + 1].find('(') - 7);
      config.append("[[fact]]\nreason = 'test'\nkernel = '^")
          .append(kernel)
          .append("$'\nassume = '")
          .append(take_until(rest, ' '))
          .append("'\n");
    }
  }
  ASSERT_FALSE(expected.empty());
  write("facts.toml", config);
  ASSERT_TRUE(succeeds(compile(path, "sm" + name.substr(name.rfind('_')), debug ? "-G" : "-lineinfo")));
  EXPECT_EQ(errors_in(check("--config facts.toml k.ptx")), expected);
  EXPECT_EQ(errors_in(check("--config facts.toml k.cubin")), expected);
}

INSTANTIATE_TEST_SUITE_P(Builds, CheckVariations,
                         testing::Values("alignment_80", "alignment_90a", "alignment_120", "alignment_80_G",
                                         "alignment_120_G", "order_90a", "order_100a", "order_120", "order_90a_G",
                                         "order_120_G", "tensor_maps_90a", "tensor_maps_100a", "tensor_maps_120a",
                                         "tensor_maps_90a_G", "field_alignment_80", "field_alignment_90a",
                                         "field_alignment_120a", "field_maps_90a", "field_maps_100a_G",
                                         "field_order_90a", "field_order_120a", "field_order_100a_G", "promises_90a",
                                         "promises_120", "promises_90a_G", "turns_90a", "turns_120", "corners_80",
                                         "corners_90a", "corners_120", "bulk_90a", "bulk_100a", "leaving_90a",
                                         "built_maps_90a", "built_maps_100a", "blackwell_100a", "offsets_80",
                                         "offsets_120", "races_80", "races_120", "copies_90a", "copies_100a",
                                         "barriers_80", "barriers_120", "roles_90a", "roles_100a", "unoptimised_90a_G"),
                         [](const auto& test) { return test.param; });

class CheckBlockSize : public Compiled {};

TEST_F(CheckBlockSize, SettlesARaceInAKernelThatMayBeOneWarp) {
  write("one.cu", R"(__global__ void k(float* data) {
    __shared__ float s[128];
    for (int i = threadIdx.x; i < 128; i += blockDim.x) s[i] = data[i];
    __syncwarp();
    data[threadIdx.x] = s[threadIdx.x] + s[0] + s[127]; })");
  ASSERT_TRUE(succeeds(compile("one.cu", "sm_80", "-lineinfo")));
  for (const std::string input : {"k.ptx", "k.cubin"}) {
    const Result unstated = check(input);
    EXPECT_TRUE(succeeds(unstated));
    EXPECT_TRUE(says(unstated.out, "unless the block is one warp [shared-race]"));
    EXPECT_TRUE(says(check("--assume block.x=32 " + input).out, "0 errors, 0 warnings"));
    EXPECT_EQ(errors_in(check("--assume block.x=64 " + input)), Errors{"3 shared-race"});
  }
}

class CheckContainers : public Compiled {};

TEST_F(CheckContainers, AllGiveUpTheirCode) {
  REQUIRE_TOOL("cuobjdump");
  write("main.cpp", "int main() {}");
  const std::string nvcc =
      "nvcc -lineinfo -Xcompiler -fPIC -gencode=arch=compute_90,code=[sm_90,compute_90] "
      "-gencode=arch=compute_100,code=sm_100 ";
  const std::string source = "'" + kFolder + "/hazards/pdl_read_direct.bad.cu'";
  ASSERT_TRUE(succeeds(shell(
      nvcc + "-c " + source + " -o k.o && " + nvcc + "-fatbin " + source + " -o k.fatbin && " + nvcc + "-dc " + source +
      " -o relocatable.o && ar rc k.a k.o && mkdir pkg && c++ -shared k.o -o 'pkg/-lib $(é).so' && " + nvcc +
      "k.o main.cpp -o program && LC_ALL=C.UTF-8 '" PLUMB_CMAKE "' -E tar cf k.whl --format=zip pkg main.cpp")));
  for (const std::string input : {"k.o", "relocatable.o", "k.fatbin", "k.a", "pkg", "program", "k.whl"}) {
    const Result result = check(input);
    EXPECT_EQ(errors_in(result), Errors{"9 pdl-early-read"}) << input << result.err;
    EXPECT_TRUE(says(result.out, "coverage: 3 kernels (3 with PDL) in 1 PTX file")) << input;
  }
  EXPECT_TRUE(says(check("k.whl").out, "k.whl(pkg/-lib $(é).so)("));
  EXPECT_TRUE(says(check("--arch sm_100 k.o").out, "1 kernel (1 with PDL) in 0 PTX files and 1 cubin"));
  EXPECT_EQ(check("--arch sm_80 k.o").code, 3);

  ASSERT_TRUE(succeeds(shell("c++ main.cpp -o host_only && cuobjdump -xelf sm_100 k.o && mv *.cubin k.cubin")));
  EXPECT_TRUE(says(check("host_only").err, "host_only: it holds no device code"));
  ASSERT_TRUE(succeeds(shell("ar rc host.a host_only && head -c -8 k.fatbin > short")));
  EXPECT_TRUE(says(check("host.a k.cubin").err, "host.a: it holds no device code"));
  EXPECT_EQ(check("--arch sm_80 k.a").err.find("no device code"), std::string::npos);
  EXPECT_TRUE(says(check("short").err, "truncated"));
  for (const std::string input : {"k.o", "k.fatbin", "k.a", "k.whl", "k.cubin"}) {
    const std::string whole = read(folder_ / input);
    write("cut", whole.substr(0, whole.size() / 2));
    const Result result = check("cut");
    EXPECT_EQ(result.code, 2) << input;
    EXPECT_TRUE(says(result.err, "truncated")) << input;
  }
  EXPECT_TRUE(says(shell("PATH= " PLUMB_CHECK_COMMAND " k.cubin").err, "pip install nvidia-cuda-nvdisasm"));
  EXPECT_TRUE(says(shell("PATH= " PLUMB_CHECK_COMMAND " k.o").err, "pip install nvidia-cuda-cuobjdump"));
  EXPECT_TRUE(succeeds(shell("mkdir scratch && TMPDIR=scratch " PLUMB_CHECK_COMMAND " k.whl; rmdir scratch")));
}

TEST_F(CheckContainers, NvrtcGivesTheSameVerdicts) {
  write("rtc.cpp", R"(
    #include <nvrtc.h>
    #include <fstream>
    #include <string>
    int main(int, char** argv) {
      std::string source;
      std::getline(std::ifstream(argv[1]), source, '\0');
      nvrtcProgram program;
      nvrtcCreateProgram(&program, source.c_str(), "k.cu", 0, nullptr, nullptr);
      const char* options[] = {"-arch=sm_90a", "-lineinfo"};
      if (nvrtcCompileProgram(program, 2, options)) return 1;
      const auto save = [&](const char* path, auto get_size, auto get) {
        size_t size;
        get_size(program, &size);
        std::string bytes(size, 0);  // The PTX keeps its closing zero, as it does in most caches.
        get(program, &bytes[0]);
        std::ofstream(path) << bytes;
      };
      save("k.ptx", nvrtcGetPTXSize, nvrtcGetPTX);
      save("k.cubin", nvrtcGetCUBINSize, nvrtcGetCUBIN);
    })");
  if (shell("echo 'int main() {}' > empty.cpp && nvcc empty.cpp -lnvrtc").code != 0)
    GTEST_SKIP() << "nvcc cannot link NVRTC";
  ASSERT_TRUE(succeeds(shell("nvcc rtc.cpp -lnvrtc -o rtc")));
  const std::string run =
      R"sh(LD_LIBRARY_PATH="$(dirname "$(realpath "$(command -v nvcc)")")/../lib64:$LD_LIBRARY_PATH" ./rtc )sh";
  write("k.cu", R"(extern "C" __global__ void k(const float* in, float* out, int pitch) {
    const float early = in[0];
    asm volatile("griddepcontrol.wait;" ::: "memory");
    const float4 row = *(const float4*)(in + threadIdx.x * pitch);
    *out = early + row.x + row.y + row.z + row.w; })");
  ASSERT_TRUE(succeeds(shell(run + "k.cu")));
  for (const std::string input : {"k.ptx", "k.cubin"}) {
    EXPECT_EQ(errors_in(check("--assume arg2=128 " + input)), Errors{"2 pdl-early-read"}) << input;
    EXPECT_EQ(errors_in(check("--assume arg2=129 " + input)), (Errors{"2 pdl-early-read", "4 misaligned-access"}))
        << input;
  }
}

// CUTLASS 4.3.5 is an optional input. Later releases have fixed some of these faults.
class CheckCutlass : public Compiled {
 protected:
  void SetUp() override {
    Compiled::SetUp();
    if (!std::getenv("PLUMB_CUTLASS_INCLUDE"))
      GTEST_SKIP() << "PLUMB_CUTLASS_INCLUDE does not name CUTLASS 4.3.5's headers";
  }

  Result build(const std::string& name, const std::string& arch, const std::string& options,
               const std::string& nvcc = "nvcc") {
    return compile(kFolder + "/cutlass/" + name, arch,
                   "-std=c++17 -O3 -lineinfo -DNDEBUG --expt-relaxed-constexpr -I\"$PLUMB_CUTLASS_INCLUDE\" " + options,
                   nvcc);
  }

  void expect_grouped_faults(const std::string& arch, const std::string& macro) {
    ASSERT_TRUE(succeeds(build("gemm.cu", arch, "-DGROUPED -D" + macro)));
    for (const std::string input : {"k.ptx", "k.cubin"}) {
      const std::string report = check(input).out;
      EXPECT_TRUE(says(report, "group_array_problem_shape.hpp:68: error: global memory is read"));
      EXPECT_TRUE(says(report, "of argument 0 must be 64-byte aligned, for the tensor map"));
      EXPECT_TRUE(says(report, "\n2 errors, 0 warnings"));  // That line, by two chains of calls.
    }
  }
};

TEST_F(CheckCutlass, GroupedSchedulerReadsEarlyOnHopper) {
  expect_grouped_faults("sm_90a", "CUTLASS_ENABLE_GDC_FOR_SM90");
}

TEST_F(CheckCutlass, GroupedSchedulerReadsEarlyOnBlackwell) {
  expect_grouped_faults("sm_100a", "CUTLASS_ENABLE_GDC_FOR_SM100");
}

TEST_F(CheckCutlass, DenseKernelReadsOnlyAlphaAndBetaEarly) {
  ASSERT_TRUE(succeeds(build("gemm.cu", "sm_90a", "-DCUTLASS_ENABLE_GDC_FOR_SM90")));
  for (const std::string input : {"k.ptx", "k.cubin"}) {
    const std::string report = check(input).out;
    EXPECT_TRUE(says(report, "\n3 errors, 0 warnings"));  // One for each chain of calls.
    EXPECT_TRUE(says(report, "is not null"));
    for (const std::string& line : lines_of(report)) {
      EXPECT_TRUE(!contains(line, ": error: ") || contains(line, "sm90_visitor_load_tma_warpspecialized.hpp")) << line;
    }
  }
}

TEST_F(CheckCutlass, VectorisedCopyFailsAtPitch129) {
  ASSERT_TRUE(succeeds(build("copy.cu", "sm_80", "")));
  for (const std::string input : {"k.ptx", "k.cubin"}) {
    EXPECT_TRUE(says(check(input).out, "argument 2, a pitch, must be a multiple of 4"));
    EXPECT_TRUE(succeeds(check("--assume arg2=128 " + input)));
    EXPECT_TRUE(says(check("--assume arg2=129 " + input).out, "witness: thread 32 of block 0"));
  }
}

TEST_F(CheckCutlass, DumpedFragmentIsMisalignedOnTheStack) {
  const char* nvcc = std::getenv("PLUMB_NVCC_13_2");
  if (!nvcc) GTEST_SKIP() << "PLUMB_NVCC_13_2 does not name an nvcc of 13.2 or later";
  ASSERT_TRUE(succeeds(build("dump.cu", "sm_120", "", nvcc)));
  for (const std::string input : {"k.ptx", "k.cubin"})
    EXPECT_TRUE(says(check(input).out, "error: 16-byte store to local memory"));
}

}  // namespace
}  // namespace plumb::check::test
