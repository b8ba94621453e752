// No verdict may be contradicted by running the code.
#include <bitset>
#include <functional>
#include <random>

#include "analysis/order/thread_set.hpp"
#include "analysis/values/known_bits.hpp"
#include "read/sass.hpp"
#include "support.hpp"

namespace plumb::check::test {
namespace {

struct Abstract {
  KnownBits bits;
  std::vector<uint64_t> members;
};

std::vector<Abstract> all_values(int width) {
  std::vector<Abstract> all;
  for (uint64_t zero = 0; zero <= low_mask(width); ++zero) {
    for (uint64_t one = 0; one <= low_mask(width); ++one) {
      if (zero & one) continue;
      Abstract& value = all.emplace_back(Abstract{{zero | ~low_mask(width), one}});
      for (uint64_t x = 0; x <= low_mask(width); ++x) {
        if (value.bits.may_be(x)) value.members.push_back(x);
      }
    }
  }
  return all;
}

// Widths are of the result and of the three operands; an operand of width 0 is absent.
void check_transfer(Op op, int width, std::array<int, 3> widths, bool best_possible) {
  const auto as = all_values(widths[0]), bs = all_values(widths[1]), cs = all_values(widths[2]);
  for (const Abstract& a : as) {
    for (const Abstract& b : bs) {
      for (const Abstract& c : cs) {
        const KnownBits claimed = transfer(op, width, widths[0], a.bits, b.bits, c.bits);
        KnownBits seen{UINT64_MAX, UINT64_MAX};
        for (const uint64_t x : a.members) {
          for (const uint64_t y : b.members) {
            for (const uint64_t z : c.members) {
              const auto value = fold(op, width, widths[0], x, y, z);
              seen = seen.join(value ? KnownBits::constant(*value) : KnownBits::unknown(width));
            }
          }
        }
        ASSERT_TRUE(best_possible ? claimed == seen : claimed.join(seen) == claimed) << "op " << static_cast<int>(op);
      }
    }
  }
}

TEST(CheckTransfer, IsSoundForEveryFourBitInput) {
  for (int op = 0; op < static_cast<int>(Op::kEqual); ++op) check_transfer(static_cast<Op>(op), 4, {4, 4, 0}, false);
}

TEST(CheckTransfer, AColumnIsItsValuesOneByOne) {
  std::vector<KnownBits> column;
  for (const Abstract& value : all_values(4)) column.push_back(value.bits);
  const std::vector<KnownBits> reversed(column.rbegin(), column.rend());
  std::vector<KnownBits> results(column.size());
  for (int number = 0; is_arithmetic(static_cast<Op>(number)); ++number) {
    const auto op = static_cast<Op>(number);
    for (const KnownBits& b : column) {
      transfer_each(op, 8, 4, column, {&b, 1}, reversed, results);
      for (size_t i = 0; i < column.size(); ++i) ASSERT_EQ(results[i], transfer(op, 8, 4, column[i], b, reversed[i]));
    }
  }
}

TEST(CheckThreadSet, AgreesWithABitset) {
  using Model = std::bitset<kSetThreads>;
  const auto bits_of = [](const ThreadSet& set) {
    Model bits;
    for (size_t thread = 0; thread < kSetThreads; ++thread) bits[thread] = set.has(thread);
    return bits;
  };
  std::mt19937 random(1);
  std::vector<std::pair<ThreadSet, Model>> sets(1);
  for (int round = 0; round < 300; ++round) {
    ThreadSet::Warps warps{};
    std::generate_n(warps.begin() + random() % 60, random() % 20, [&] { return random() % 2 ? random() : UINT32_MAX; });
    if (round % 4 == 0) sets.emplace_back(ThreadSet(warps), bits_of(ThreadSet(warps)));
    const auto [a, x] = sets[random() % sets.size()];
    const auto [b, y] = sets[random() % sets.size()];
    ASSERT_EQ(a.covers(b), (y & ~x).none());
    ASSERT_EQ(a == b, x == y);
    const std::pair<ThreadSet, Model> results[] = {{a & b, x & y}, {a | b, x | y}, {a - b, x & ~y}};
    const auto& [set, model] = sets.emplace_back(results[round % 3]);
    ASSERT_EQ(bits_of(set), model);
    ASSERT_EQ(set.none(), model.none());
    ASSERT_EQ(set.count_in_first_row(), (model << (kSetThreads - kRowThreads)).count());
    ASSERT_TRUE(set.none() || (model[set.first()] && (model << (kSetThreads - set.first())).none()));
  }
}

TEST(CheckTransfer, IsTheBestPossibleForSumsLogicAndConversions) {
  for (const Op op : {Op::kAdd, Op::kSub, Op::kAnd, Op::kOr, Op::kXor}) check_transfer(op, 4, {4, 4, 0}, true);
  for (const Op op : {Op::kEqual, Op::kLessSigned, Op::kLessUnsigned}) check_transfer(op, 1, {4, 4, 0}, true);
  check_transfer(Op::kSelect, 4, {1, 4, 4}, true);
  check_transfer(Op::kPack, 8, {4, 4, 0}, true);
  check_transfer(Op::kSignExtend, 7, {4, 0, 0}, true);
  for (const int width : {2, 7}) check_transfer(Op::kResize, width, {4, 0, 0}, true);
}

// A random kernel of two integer arguments, both as PTX and as C++ that does the same.
class Program {
 public:
  struct Machine {
    std::array<uint32_t, 12> r{};
    bool aligned = true;
  };

  Program(uint32_t seed, const std::string& name) : random_(seed) {
    text = ".visible .entry " + name + R"((.param .u64 p, .param .u32 a, .param .u32 b) {
.reg .pred %p; .reg .b32 %r<12>, %t; .reg .b64 %rd<2>;
ld.param.u64 %rd0, [p]; ld.param.u32 %r0, [a]; ld.param.u32 %r1, [b]; mov.u32 %r2, %tid.x; mov.u32 %r3, %ctaid.x;
shl.b32 %r4, %r2, 4; mov.u32 %r5, 0; shl.b32 %r6, %r0, 2; mov.u32 %r7, %r1;
)";
    body_ = block(0, true);
    text += "ret; }\n";
  }

  bool aligned(uint32_t base, uint32_t a, uint32_t b, uint32_t thread, uint32_t block) const {
    Machine m{{a, b, thread, block, thread << 4, 0, a << 2, b, 0, 0, 0, base}};
    body_(m);
    return m.aligned;
  }

  std::string text;

 private:
  using Code = std::function<void(Machine&)>;

  uint32_t pick(uint32_t count) { return random_() % count; }
  static std::string reg(uint32_t index) { return "%r" + std::to_string(index); }

  Code arithmetic() {
    using U = uint32_t;
    static const std::pair<const char*, U (*)(U, U)> kOps[] = {
        {"add.u32", [](U x, U y) { return x + y; }},
        {"add.u32", [](U x, U y) { return x + y; }},
        {"sub.u32", [](U x, U y) { return x - y; }},
        {"mul.lo.u32", [](U x, U y) { return x * y; }},
        {"and.b32", [](U x, U y) { return x & y; }},
        {"or.b32", [](U x, U y) { return x | y; }},
        {"xor.b32", [](U x, U y) { return x ^ y; }},
        {"min.u32", [](U x, U y) { return std::min(x, y); }},
        {"max.s32", [](U x, U y) { return static_cast<U>(std::max<int32_t>(x, y)); }},
        {"mul.hi.u32", [](U x, U y) { return static_cast<U>(uint64_t{x} * y >> 32); }},
        {"shl.b32", [](U x, U y) { return x << y; }},  // From here on the second operand is a small constant.
        {"shl.b32", [](U x, U y) { return x << y; }},
        {"shr.u32", [](U x, U y) { return x >> y; }},
        {"shr.s32", [](U x, U y) { return static_cast<U>(static_cast<int32_t>(x) >> y); }},
        {"div.u32", [](U x, U y) { return x / y; }},
        {"rem.u32", [](U x, U y) { return x % y; }},
        {"div.s32", [](U x, U y) { return static_cast<U>(static_cast<int32_t>(x) / static_cast<int32_t>(y)); }},
        {"rem.s32", [](U x, U y) { return static_cast<U>(static_cast<int32_t>(x) % static_cast<int32_t>(y)); }},
    };
    constexpr U kConstants[] = {1, 3, 4, 7, 8, 12, 15, 16, 24, 48, 0xfffffff0, 0xfffffffc, 0xffffffff};
    const U op = pick(std::size(kOps)), to = 4 + pick(4), x = pick(3) ? 4 + pick(4) : pick(4), y = pick(8);
    const bool immediate = op >= 10 || pick(2);
    const U constant = op >= 10 ? 1 + pick(4) : kConstants[pick(std::size(kConstants))];
    text += std::string(kOps[op].first) + " " + reg(to) + ", " + reg(x) + ", " +
            (immediate ? std::to_string(constant) : reg(y)) + ";\n";
    return [=](Machine& m) { m.r[to] = kOps[op].second(m.r[x], immediate ? constant : m.r[y]); };
  }

  Code branch(int depth, bool with_access) {
    const uint32_t x = pick(8), mask = (2U << pick(4)) - 1, value = pick(2) ? 0 : pick(mask + 1), kind = pick(4);
    const std::string skip = "L" + std::to_string(labels_++);
    text += "and.b32 %t, " + reg(x) + ", " + std::to_string(mask) + "; setp." +
            (kind == 0   ? "eq"
             : kind == 1 ? "lt"
                         : "ne") +
            ".u32 %p, %t, " + std::to_string(value) + "; @%p bra " + skip + ";\n";
    const Code inner = block(depth + 1, with_access);
    text += skip + ":\n";
    return [=](Machine& m) {
      const uint32_t t = m.r[x] & mask;
      if (!(kind == 0 ? t == value : kind == 1 ? t < value : t != value)) inner(m);
    };
  }

  Code loop(int depth, bool with_access) {
    const std::string again = "L" + std::to_string(labels_++), left = reg(8 + depth);
    const uint32_t from = pick(4);
    text += "and.b32 " + left + ", " + reg(from) + ", 3;\n" + again + ":\n";
    const Code inner = block(depth + 1, with_access);
    text += "setp.ne.u32 %p, " + left + ", 0; sub.u32 " + left + ", " + left + ", 1; @%p bra " + again + ";\n";
    return [=](Machine& m) {
      for (uint32_t trips = (m.r[from] & 3) + 1; trips > 0; --trips) inner(m);
    };
  }

  Code access() {
    const uint32_t x = 4 + pick(4), scale = 1U << pick(4), offset = pick(3) ? 0 : 4 * pick(4);
    text += "mad.wide.u32 %rd1, " + reg(x) + ", " + std::to_string(scale) + ", %rd0; st.volatile.global.v4.b32 [%rd1+" +
            std::to_string(offset) + "], {%r0, %r0, %r0, %r0};\n";
    return [=](Machine& m) { m.aligned = m.aligned && (m.r[11] + m.r[x] * scale + offset) % 16 == 0; };
  }

  Code block(int depth, bool with_access) {
    std::vector<Code> steps;
    const uint32_t count = 1 + pick(depth ? 3 : 5), place = count - 1 - (depth ? pick(count) : 0);
    for (uint32_t i = 0; i < count; ++i) {
      const bool here = with_access && i == place;
      const uint32_t kind = depth < 3 ? pick(here ? 4 : 8) : 7;
      steps.push_back(kind <= 1 ? branch(depth, here) : kind == 2 ? loop(depth, here) : here ? access() : arithmetic());
    }
    return [=](Machine& m) {
      for (const Code& step : steps) step(m);
    };
  }

  std::mt19937 random_;
  int labels_ = 0;
  Code body_;
};

constexpr char kHeader[] = ".version 8.0\n.target sm_80\n.address_size 64\n";

// Runs the program with random arguments that meet the contract.
void expect_aligned(const Program& program, const std::vector<Requirement>& contract) {
  std::mt19937 random(1);
  for (int run = 0; run < 100; ++run) {
    std::array<uint32_t, 3> arguments{};
    for (uint32_t& argument : arguments) argument = random() >> (run % 2 ? 0 : 26);
    for (const Requirement& clause : contract) {
      uint32_t& argument = arguments.at(clause.field.value().argument);
      argument = (argument & -clause.modulus) + clause.remainder;  // A modulus of 0 fixes every bit.
    }
    ASSERT_TRUE(program.aligned(arguments[0], arguments[1], arguments[2], random() % 1024, random() % 64))
        << program.text;
  }
}

TEST(CheckRandomKernels, ProofsContractsAndWitnessesAgreeWithRunningThem) {
  Coverage total;
  for (uint32_t seed = 0; seed < 3000; ++seed) {
    const Program program(seed, "k");
    const Outcome open = check_ptx(kHeader + program.text);
    total.add(open.coverage);
    if (open.coverage.faults + open.coverage.undecided == 0) {
      ASSERT_NO_FATAL_FAILURE(
          expect_aligned(program, open.findings.empty() ? std::vector<Requirement>{} : open.findings[0].contract));
    }
    const uint32_t base = seed % 3 ? 0 : 8, a = seed * 7 % 40, b = seed * 5 % 33;
    const Outcome fixed = check_ptx(kHeader + program.text, {"arg0=" + std::to_string(base),
                                                             "arg1=" + std::to_string(a), "arg2=" + std::to_string(b)});
    if (fixed.findings.empty() && fixed.coverage.undecided == 0) {
      ASSERT_NO_FATAL_FAILURE(
          expect_aligned(program, {{"", Field{0}, 0, base}, {"", Field{1}, 0, a}, {"", Field{2}, 0, b}}));
    } else if (!fixed.findings.empty() && fixed.findings[0].witness) {
      const FaultWitness& witness = *fixed.findings[0].witness;
      ASSERT_FALSE(program.aligned(base, a, b, witness.thread[0], witness.block[0])) << program.text;
    }
  }
  EXPECT_GT(total.contracts, 1500U);
  EXPECT_GT(total.faults, 50U);
}

// %r3 is an aligned address unless %p1 holds, and is loaded from only if %p2 does.
uint64_t faults_past(const std::string& tests) {
  return check_ptx(kernel("popc.b32 %r2, %r0; " + tests + R"(
                          mov.u32 %r3, %r1; @%p1 bra SET;
                          shl.b32 %r3, %r1, 2; st.shared.u32 [%r3], %r0;
                          SET: @!%p2 bra END;
                          ld.shared.u32 %r4, [%r3]; st.global.u32 [%rd0], %r4;
                          END:)"))
      .coverage.faults;
}

// The replay follows neither population counts nor floats, so it cannot tell that these tests exclude each other.
TEST(CheckWitness, TakesNoPathThatContradictsItself) {
  const std::string by_zero = "setp.eq.u32 %p1, %r5, 0; setp.ge.u32 %p2, %r5, 2;";
  EXPECT_EQ(faults_past("mov.u32 %r5, %r2;" + by_zero), 0U);
  EXPECT_EQ(faults_past("setp.lt.u32 %p3, %r2, 9; selp.u32 %r5, %r0, 0, %p3;" + by_zero), 0U);
  EXPECT_EQ(faults_past("setp.lt.f32 %p3, %r0, 0f3F800000; selp.u32 %r5, %r0, 0, %p3;" + by_zero), 0U);
  EXPECT_EQ(faults_past("setp.lt.u32 %p1, %r2, 3; add.u32 %r5, %r2, 1; setp.gt.u32 %p2, %r5, 3;"), 0U);
  EXPECT_EQ(faults_past("setp.lt.f32 %p1, %r0, 0f3F800000; setp.gt.f32 %p2, %r0, 0f40000000;"), 0U);
}

TEST(CheckWitness, GuessesItsWayToAnAddressThatNoGuessPicks) {
  EXPECT_EQ(faults_past("setp.lt.u32 %p1, %r1, 3; setp.eq.u32 %p2, %r2, 0;"), 1U);
  EXPECT_EQ(faults_past("setp.lt.u32 %p1, %r1, 3; setp.ge.u32 %p2, %r2, 2;"), 1U);
  EXPECT_EQ(faults_past("setp.lt.u32 %p1, %r1, 3; setp.gt.f32 %p2, %r0, 0f40000000;"), 1U);
}

// After x trips of one byte each, a word is loaded if x has the given remainder.
TEST(CheckWitness, RunsALoopAsOftenAsLaterTestsOfItsBoundSay) {
  const auto faults = [](const std::string& remainder) {
    return check_ptx(kernel(R"(popc.b32 %r2, %r0; add.u32 %r2, %r2, 1; mov.u32 %r3, 0; mov.u32 %r6, 0;
                               LOOP: st.shared.u8 [%r3], %r0; add.u32 %r3, %r3, 1; add.u32 %r6, %r6, 3;
                               mul.lo.u32 %r7, %r2, 3; setp.lt.u32 %p1, %r6, %r7; @%p1 bra LOOP;
                               and.b32 %r5, %r2, 3; setp.ne.u32 %p2, %r5, )" +
                            remainder + R"(; @%p2 bra END;
                               ld.shared.u32 %r4, [%r3]; st.global.u32 [%rd0], %r4;
                               END:)"))
        .coverage.faults;
  };
  EXPECT_EQ(faults("0"), 0U);
  EXPECT_EQ(faults("2"), 1U);
}

class CheckRandomSass : public InFolder {};

// ptxas spells the same arithmetic in its own idioms, which puts the SASS reader to the same test.
TEST_F(CheckRandomSass, ContractsAgreeWithRunningTheKernels) {
  REQUIRE_TOOL("ptxas");
  REQUIRE_TOOL("nvdisasm");
  std::vector<Program> programs;
  std::string text = kHeader;
  programs.reserve(150);
  for (uint32_t seed = 0; seed < 150; ++seed) text += programs.emplace_back(seed, "k" + std::to_string(seed)).text;
  write("k.ptx", text);
  for (const std::string options : {"-arch=sm_80", "-arch=sm_90", "-arch=sm_120", "-arch=sm_90 -O0"}) {
    ASSERT_TRUE(succeeds(shell("ptxas " + options + " k.ptx -o k.cubin")));
    const Cubin cubin = read_cubin(read(folder_ / "k.cubin"));
    SassReader reader(cubin);
    reader.feed(shell("nvdisasm -c k.cubin").out);
    const Outcome outcome = check_module(reader.finish(), "", {.contracts = true, .undecided = true});
    std::vector<std::vector<Requirement>> contracts(programs.size());
    std::vector<bool> open(programs.size());
    for (const Finding& finding : outcome.findings) {
      const int index = std::stoi(finding.kernel.substr(1));
      // Unrolling makes several sites of one, whose contracts may be at odds.
      open[index] = open[index] || finding.severity != Severity::kContract || !contracts[index].empty();
      contracts[index] = finding.contract;
    }
    for (size_t i = 0; i < programs.size(); ++i) {
      if (!open[i]) {
        ASSERT_NO_FATAL_FAILURE(expect_aligned(programs[i], contracts[i])) << options;
      }
    }
    EXPECT_GT(std::count(open.begin(), open.end(), false), 70) << options;
  }
}

}  // namespace
}  // namespace plumb::check::test
