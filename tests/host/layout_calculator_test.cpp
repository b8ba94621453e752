#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "layout/calculator.hpp"

namespace plumb::cli {
namespace {

struct Outcome {
  int status;
  std::string out;
  std::string errors;
};

Outcome run(const LayoutRequest& request) {
  std::ostringstream out;
  std::ostringstream errors;
  const int status = run_calculator(request, out, errors);
  return {status, out.str(), errors.str()};
}

std::string result_of(const std::string& expression) {
  const Outcome outcome = run({expression});
  return outcome.out.substr(0, outcome.out.find('\n')) + outcome.errors;
}

testing::AssertionResult fails(const LayoutRequest& request, int status, const std::string& message) {
  const Outcome outcome = run(request);
  if (outcome.status == status && outcome.out.empty() && outcome.errors.find(message) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.errors;
}

std::string conflicts(LayoutRequest request) {
  request.banks = true;
  const std::string out = run(request).out;
  return out.substr(out.rfind("accesses of"));
}

// Each row is an expression and its offsets, as CuTe's Python model gives them.
TEST(LayoutCalculator, AgreesWithCuTeOnEveryRecordedCase) {
  std::ifstream cases(PLUMB_HOST_TESTS "/layout_cases.tsv");
  int rows = 0;
  for (std::string expression, offsets; std::getline(cases, expression, '\t') && std::getline(cases, offsets); ++rows) {
    const Outcome outcome = run({.expression = expression, .offsets_only = true});
    EXPECT_EQ(outcome.out, offsets + '\n') << expression << outcome.errors;
  }
  EXPECT_EQ(rows, 120);
}

TEST(LayoutCalculator, PrintsTheResultAndItsGrid) {
  EXPECT_EQ(run({"(_2, (2,\n _2)) : (_1,(_-4,10))"}).out,
            "(2,(2,2)):(1,(-4,10))\n"
            "     0  1  2  3\n"
            "  +------------\n"
            "0 |  0 -4 10  6\n"
            "1 |  1 -3 11  7\n");
}

TEST(LayoutCalculator, KnowsCuTesFunctionsAndNotation) {
  const std::pair<const char*, const char*> cases[] = {
      {"size((4,(2,3)):(1,(4,8)))", "24"},
      {"cosize(4:3)", "10"},
      {"rank((4,(2,3)))", "2"},
      {"depth((4,(2,3)))", "2"},
      {"make_layout(shape((2,3):(3,1)), stride((4,4):(7,9)))", "(2,3):(7,9)"},
      {"make_layout(2:3, get((4,(2,3)):(1,(4,8)), 1, 1))", "(2,3):(3,8)"},
      {"coalesce((2,(1,6)):(1,(6,2)), (1,1))", "(2,6):(1,2)"},
      {"flatten(group(row_major((2,3,4)), 1, 3))", "(2,3,4):(12,4,1)"},
      {"filter((2,3,2):(1,0,2))", "4:1"},
      {"slice((_,(1,_)), (4,(2,3)):(1,(4,8)))", "(4,3):(1,8)"},
      {"crd2idx(idx2crd(17, (4,(2,3))), (4,(2,3)), (100,(10,1)))", "102"},
      {"left_inverse((4,2):(2,1))", "(2,4):(4,1)"},
      {"tiled_divide((8,6):(1,8), (_4:_1,_2:_1))", "((4,2),2,3):((1,8),4,16)"},
      {"flat_divide(((4,4),6):((1,10),100), [[2,2],3])", "((2,2),3,(2,2),2):((1,10),100,(2,20),300)"},
      {"raked_product((2,2):(1,2), (3,4):(4,1))", "((3,2),(4,2)):((16,1),(4,2))"},
      {"(4,):(2,)", "(4):(2)"},
      {"composition(Swizzle(3,3,3), (8,64):(64,1))", "Sw<3,3,3> o 0 o (8,64):(64,1)"},
      {"Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", "Sw<3,3,3> o 0 o (8,64):(64,1)"},
      {"slice((1,_), Sw<3,3,3> o _0 o (8,64):(64,1))", "Sw<3,3,3> o 64 o (64):(1)"},
      {"tile_to_shape(Sw<1,0,1> o (2,2):(2,1), (4,6))", "Sw<1,0,1> o 0 o ((2,2),(2,3)):((2,4),(1,8))"},
  };
  for (const auto& [expression, expected] : cases) EXPECT_EQ(result_of(expression), expected) << expression;
}

TEST(LayoutCalculator, BadSyntaxGetsItsColumnAndStatusTwo) {
  EXPECT_EQ(run({"(4,2:(1,4"}).errors, "plumb layout: column 10: expected ',' or ')'\n  (4,2:(1,4\n           ^\n");
  EXPECT_TRUE(fails({""}, 2, "column 1: expected an integer"));
  EXPECT_TRUE(fails({"(4,2):\n (1,x)"}, 2, "line 2, column 5: unknown function 'x'"));
  EXPECT_TRUE(fails({"(4,2):(1,2,3)"}, 2, "column 7: a layout's shape and stride must be nested alike"));
  EXPECT_TRUE(fails({"(4,0):(1,2)"}, 2, "column 1: every extent"));
  EXPECT_TRUE(fails({"4:1 4"}, 2, "column 5: unexpected text"));
  EXPECT_TRUE(fails({"composition(4:1)"}, 2, "composition takes ("));
  EXPECT_TRUE(fails({"Sw<3,0,2>"}, 2, "|shift| >= bits"));
}

TEST(LayoutCalculator, AFunctionWithNoAnswerGetsTheReasonAndStatusOne) {
  EXPECT_TRUE(fails({"size(composition((4,6,8):(2,3,5), 6:3))"}, 1, "column 6: composition((4,6,8):(2,3,5), 6:3): no"));
  EXPECT_TRUE(fails({"composition((6,2):(1,7), (3,2):(2,3))"}, 1, "no layout is this composition"));
}

TEST(LayoutCalculator, InputPastALimitIsRefused) {
  EXPECT_TRUE(fails({std::string(10000, '(')}, 2, "limit of 32 levels"));
  EXPECT_TRUE(fails({std::string(9, '(') + '4' + std::string(9, ')')}, 2, "limit of 8 levels"));
  EXPECT_TRUE(fails({std::string(20000, ' ')}, 2, "limit of 16384 characters"));
  EXPECT_TRUE(fails({"99999999999999999999:1"}, 2, "limit of 2^60"));
  EXPECT_TRUE(fails({"(4294967296,4294967296):(1,1)"}, 2, "limit of 2^60"));
  EXPECT_TRUE(fails({.expression = "1048577:1", .offsets_only = true}, 2, "limit of 1048576"));
  EXPECT_TRUE(fails({.expression = "16385:1", .svg_path = "unwritten.svg"}, 2, "limit of 16384"));
  EXPECT_EQ(result_of("zipped_divide((65536,65536):(1,65536), (128,64))"),
            "((128,64),(512,1024)):((1,65536),(128,4194304))");
}

TEST(LayoutCalculator, CountsBankConflicts) {
  EXPECT_EQ(conflicts({"(32,32):(1,32)"}), "accesses of 1 x 32 bits: no bank conflicts\n");
  EXPECT_EQ(conflicts({.expression = "(32,32):(32,1)", .max_vector = 1}),
            "accesses of 1 x 32 bits: 32-way bank conflicts\n");
  EXPECT_EQ(conflicts({"(32,32):(33,1)"}), "accesses of 1 x 32 bits: no bank conflicts\n");
  EXPECT_EQ(conflicts({"32:0"}), "accesses of 1 x 32 bits: no bank conflicts\n");
  EXPECT_EQ(conflicts({.expression = "(8,64):(64,1)", .element_bits = 16}),
            "accesses of 8 x 16 bits: 8-way bank conflicts\n");
  EXPECT_EQ(conflicts({.expression = "Sw<3,3,3> o (8,64):(64,1)", .element_bits = 16}),
            "accesses of 8 x 16 bits: no bank conflicts\n");
  EXPECT_TRUE(fails({.expression = "(4,4)", .thread_value = "(32,2)"}, 2, "outside a tile of 16"));
}

TEST(LayoutCalculator, DrawsThreadsValuesAndConflicts) {
  const std::string path = testing::TempDir() + "plumb_layout_" + std::to_string(getpid()) + ".svg";
  ASSERT_EQ(run({.expression = "Sw<0,0,0> o (16,8):(32,1)",
                 .svg_path = path,
                 .thread_value = "((4,8),(2,2)):((32,1),(16,8))"})
                .status,
            0);
  std::stringstream svg;
  svg << std::ifstream(path).rdbuf();
  std::filesystem::remove(path);
  for (const char* part : {"Sw&lt;0,0,0&gt;", ">T31 V3<", "class='conflict'", "4-way", "</svg>"}) {
    EXPECT_NE(svg.str().find(part), std::string::npos) << part;
  }
  EXPECT_TRUE(fails({.expression = "4:1", .svg_path = path + "/x.svg"}, 1, "cannot write"));
}

TEST(LayoutCalculator, DamagedExpressionsEndInAnAnswerOrAMessage) {
  const std::string original = "zipped_divide(slice((_,1,_), Sw<1,2,3> o (8,2,(2,4)):(_1,64,(8,16))), [2:2, 4])";
  const std::string alphabet = "()[]<>,:_-o09 \n\xff";
  std::mt19937 random(7);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text = original;
    for (int edit = 0; edit <= trial % 3; ++edit) {
      text.replace(random() % text.size(), random() % 3, random() % 2, alphabet[random() % alphabet.size()]);
    }
    const Outcome outcome = run({text});
    ASSERT_EQ(outcome.status == 0, outcome.errors.empty()) << text;
    ASSERT_NE(outcome.out.empty(), outcome.errors.empty()) << text;
  }
}

}  // namespace
}  // namespace plumb::cli
