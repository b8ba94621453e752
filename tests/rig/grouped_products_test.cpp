// Grouped products small enough for any back end.
#include "rig/grouped_trial.hpp"

namespace plumb::rig {
namespace {

using GroupedProducts = RigTest;
using GroupedAlignment = RigTest;

/// Off the 16-byte grid and back on it, with empty groups first, between and last.
GroupedCase ragged(plumb_grouping grouping) {
  GroupedCase problem = grouped(grouping, {0, 24, 3, 0, 69, 8, 0}, 40, 72);
  problem.tail = 8;
  return problem;
}

void expect_random_cases_right(Oddness oddness, std::uint64_t seed) {
  Dice dice(seed);
  for (int i = 0; i < 40; ++i) {
    for (const plumb_grouping grouping : kGroupings) {
      expect_right(random_grouped_case(dice, grouping, oddness, backend::affordable_work() / 2));
    }
  }
}

TEST_F(GroupedProducts, OneTile) { expect_right(grouped(PLUMB_SPLIT_M, {128}, 256, 64)); }

TEST_F(GroupedProducts, EachGrouping) {
  for (const GroupedCase& problem : two_cases_per_grouping()) expect_right(problem);
}

TEST_F(GroupedProducts, EveryLayoutAndType) {
  for (const plumb_grouping grouping : kGroupings) {
    for (int layout = 0; layout < kLayouts; ++layout) {
      for (int form = 0; form < 5; ++form) {
        GroupedCase problem = ragged(grouping);
        problem.base = with_aligned_lines(with_layout(problem.base, layout));
        problem.base.input = std::array{PLUMB_BF16, PLUMB_BF16, PLUMB_F16, PLUMB_F16, PLUMB_F32}[form];
        problem.base.wide_d = form % 2 == 1;
        problem.base.tf32 = layout % 2 == 1;
        problem.index_bytes = (form + layout) % 2 == 0 ? 4 : 8;
        expect_right(problem);
      }
    }
  }
}

TEST_F(GroupedProducts, BiasOfEachGroupAndActivations) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const plumb_activation activation :
         {PLUMB_NO_ACTIVATION, PLUMB_RELU, PLUMB_GELU, PLUMB_GELU_TANH, PLUMB_SILU}) {
      for (const Bias bias : {Bias::row, Bias::col}) {
        GroupedCase problem = ragged(grouping);  // The tail gets no bias.
        problem.base.bias = bias;
        problem.base.bias_storage.shared = activation == PLUMB_RELU;
        problem.base.wide_bias = activation % 2 == 1;
        problem.base.activation = activation;
        problem.base.alpha = 0.0625F;
        expect_right(problem);
      }
    }
  }
}

TEST_F(GroupedProducts, AddendsAndScalarsInMemory) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const plumb_dtype scalar : {PLUMB_NO_DTYPE, PLUMB_BF16, PLUMB_F16, PLUMB_F32, PLUMB_F64}) {
      for (const float beta : {0.0F, -2.0F}) {  // With 0, C holds NaN.
        GroupedCase problem = ragged(grouping);
        problem.base.addend = scalar % 2 == 0 ? Addend::separate : Addend::in_place;
        problem.base.wide_c = scalar == PLUMB_F16;
        problem.base.alpha = 0.5F;
        problem.base.beta = beta;
        problem.base.alpha_type = problem.base.beta_type = scalar;
        expect_right(problem);
      }
    }
  }
}

TEST_F(GroupedProducts, AccumulationIntoFp32) {
  for (GroupedCase problem : two_cases_per_grouping()) {
    problem.base.wide_d = true;
    problem.base.addend = Addend::in_place;
    problem.base.beta = 1;
    expect_right(problem);
    problem.base.values = Fill::reals;
    expect_right(problem);
  }
}

TEST_F(GroupedProducts, EachEntryHasItsOwnShapeAndEpilogue) {
  for (const plumb_grouping grouping : {PLUMB_LIST, PLUMB_HOST_LIST}) {
    GroupedCase problem = grouped(grouping, {5, 130, 64, 0, 17, 33, 40, 1, 9, 72, 8, 16}, 0, 0);
    problem.vary = [](int index, Case& member) {
      member.n = std::array{8, 136, 0, 264, 72}[index % 5];
      member.k = std::array{64, 8, 200, 72, 0, 136, 24}[index % 7];
      member.alpha = std::array{1.0F, -2.0F, 0.5F}[index % 3];
      member.addend = std::array{Addend::none, Addend::separate, Addend::in_place, Addend::separate}[index % 4];
      member.beta = std::array{0.0F, 2.0F, 1.0F, 0.0F}[index % 4];
      member.bias = index % 2 == 0 ? Bias::row : Bias::none;
      member.alpha_type = index % 5 == 1 ? PLUMB_F64 : PLUMB_NO_DTYPE;
      member.beta_type = index > 6 && member.addend != Addend::none ? PLUMB_F32 : PLUMB_NO_DTYPE;
    };
    expect_right(problem);
  }
}

TEST_F(GroupedProducts, AListWithoutTypesForCAndTheBiasIgnoresThem) {
  GroupedCase problem = ragged(PLUMB_LIST);
  problem.spoil = [](int, plumb_group& entry) {
    entry.c = entry.bias = entry.d;  // POISON.
    entry.beta.value = 1;
    return false;
  };
  GroupedTrial trial(problem);
  trial.args.c = trial.args.bias = {};
  expect_right(trial);
}

// Zero times NaN is NaN, so a tile that only masks one operand of a split K fails this.
TEST_F(GroupedProducts, NanStaysInItsGroup) {
  for (const plumb_grouping grouping : kGroupings) {
    for (int layout = 0; layout < kLayouts; ++layout) {
      GroupedCase problem = grouped(grouping, {8, 16, 3, 5, 70, 2, 0, 8, 64, 1}, 40, 72);
      problem.base = with_aligned_lines(with_layout(problem.base, layout));
      problem.odd_groups_hold_nan = true;
      expect_right(problem);
    }
  }
}

TEST_F(GroupedProducts, SameBitsTwice) {
  for (GroupedCase problem : two_cases_per_grouping()) {
    problem.base.values = Fill::reals;
    problem.base.wide_d = true;
    GroupedTrial trial(problem);
    const auto bits = [&](bool pdl) {
      trial.args.pdl = pdl;
      trial.prepare();
      trial.launch();
      return trial.output_bytes();
    };
    expect_no_faults(trial, "", [&] {
      const std::vector<char> first = bits(true);
      return first == bits(true) && first == bits(false) ? trial.faults() : "the bits differ\n";
    });
  }
}

TEST_F(GroupedProducts, RandomAligned) { expect_random_cases_right(Oddness::aligned, 1); }
TEST_F(GroupedProducts, RandomOdd) { expect_random_cases_right(Oddness::odd, 2); }
TEST_F(GroupedProducts, RandomStrides) { expect_random_cases_right(Oddness::wild, 3); }

constexpr std::array kOperands{&Case::a, &Case::b, &Case::c, &Case::d, &Case::bias_storage};

// In a list, every third group is odd and the rest are aligned.
TEST_F(GroupedAlignment, EachOperandOddInEachWay) {
  for (const plumb_grouping grouping : kGroupings) {
    for (Storage Case::* operand : kOperands) {
      for (int way = 0; way < 6; ++way) {
        const auto make_odd = [=](Case& member) {
          Storage& storage = member.*operand;
          if (way < 2) storage.offset = 1 + 3 * way;
          if (way == 2) storage.pad = 1;
          if (way == 3) storage.batch_pad = storage.pad = 4;
          if (way == 4) storage.step = 2;
          if (way == 5) storage.line_sign = storage.batch_sign = -1;
        };
        GroupedCase problem = ragged(grouping);
        problem.base = with_every_input(problem.base);
        if (!problem.is_list()) make_odd(problem.base);
        problem.vary = [=](int index, Case& member) {
          if (index % 3 == 1) make_odd(member);
        };
        expect_right(problem);
      }
    }
  }
}

TEST_F(GroupedAlignment, OnlyTheBatchStrideIsOdd) {
  for (const plumb_grouping grouping : {PLUMB_SPLIT_M, PLUMB_SPLIT_N, PLUMB_SPLIT_K, PLUMB_MASKED}) {
    GroupedCase problem = grouped(grouping, {8, 24, 3, 69, 8, 16}, 40, 72);
    problem.base.a.batch_pad = problem.base.b.batch_pad = problem.base.d.batch_pad = 2;
    expect_right(problem);
  }
}

TEST_F(GroupedAlignment, OddExtentsInAlignedRows) {
  for (const plumb_grouping grouping : kGroupings) {
    for (int layout = 0; layout < kLayouts; ++layout) {
      GroupedCase problem = grouped(grouping, {8, 17, 7, 33}, 33 + layout, 71 - layout);
      problem.base = with_aligned_lines(with_layout(problem.base, layout));
      expect_right(problem);
    }
  }
}

TEST_F(GroupedAlignment, AtEachEdgeOfMemory) {
  for (const plumb_grouping grouping : kGroupings) {
    for (const Place place : {Place::first, Place::last}) {
      for (int layout = 0; layout < kLayouts; ++layout) {
        GroupedCase problem = grouped(grouping, {7, 0, 40, 1}, 136, layout % 3 == 1 ? 27 : 24);
        if (grouping == PLUMB_MASKED) problem.sizes = {7, 0, 1, 40};
        problem.base = placed(with_layout(with_every_input(problem.base), layout), place);
        expect_right(problem);
      }
    }
  }
}

}  // namespace
}  // namespace plumb::rig
