#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <vector>

#include "plumb/plumb.hpp"

namespace plumb {
namespace {

/// Two valid groups, of 1 and 3 rows, with N = 4 and K = 3: by offsets, and as a list.
class GroupedValidate : public testing::Test {
 protected:
  GroupedValidate() { std::iota(memory.begin(), memory.end(), 0.0F); }

  MatrixRef matrix(int at, int rows, int cols) { return MatrixRef::row_major(&memory[at], PLUMB_F32, rows, cols); }

  plumb_group entry(int row, int rows, int expert) {
    return {.m = rows,
            .n = 4,
            .k = 3,
            .a = &memory[3 * row],
            .b = &memory[16 + 12 * expert],
            .d = &memory[48 + 4 * row],
            .a_row_stride = 3,
            .a_col_stride = 1,
            .b_row_stride = 4,
            .b_col_stride = 1,
            .d_row_stride = 4,
            .d_col_stride = 1,
            .alpha = {.value = 1}};
  }

  void use_list() { call = valid = {PLUMB_F32, PLUMB_F32, Groups::host_list(entries.data(), 2), PLUMB_HOST}; }

  /// Also checks that nothing is written, and makes the call valid again.
  void expect_refused(const std::string& message, plumb_status expected = PLUMB_INVALID_ARGUMENT) {
    const auto before = memory;
    if (call.groups.status == nullptr) call.groups.status = &status;
    EXPECT_EQ(plumb_grouped_mm(&call, &call.groups, workspace, workspace != nullptr ? 8 : 0, nullptr), expected)
        << message;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, plumb_last_error());
    EXPECT_EQ(memory, before);
    EXPECT_EQ(status, -1);
    call = valid;
    entries = {entry(0, 1, 0), entry(1, 3, 1)};
    workspace = nullptr;
  }

  std::int32_t* word_at(int index) { return reinterpret_cast<std::int32_t*>(&memory[index]); }

  alignas(8) std::array<float, 128> memory{};
  alignas(8) std::array<std::int32_t, 4> offsets{1, 4};
  std::array<plumb_group, 2> entries{entry(0, 1, 0), entry(1, 3, 1)};
  std::int32_t status = -1;
  GroupedMatmul valid{matrix(0, 4, 3), matrix(16, 3, 4).batched(2, 12), matrix(48, 4, 4),
                      Groups::offsets(PLUMB_SPLIT_M, offsets.data(), 2), PLUMB_HOST};
  GroupedMatmul call = valid;
  void* workspace = nullptr;
};

TEST_F(GroupedValidate, TheWrapperRunsQueriesAndThrows) {
  call.run();
  EXPECT_EQ(memory[48], 0 * 16 + 1 * 20 + 2 * 24);
  EXPECT_EQ(memory[63], 9 * 31 + 10 * 35 + 11 * 39);
  EXPECT_EQ(call.workspace_size(), 0);
  EXPECT_STREQ(call.explain().backend, "cpu");

  const auto by_offsets = memory;
  std::fill_n(&memory[48], 16, 0.0F);
  use_list();
  call.run();
  EXPECT_EQ(memory, by_offsets);
  call.groups.count = -1;
  EXPECT_THROW(call.run(), Error);
}

TEST_F(GroupedValidate, TheDescriptionOfTheGroups) {
  call.groups.size = 8;
  expect_refused("groups.size is 8; it must be sizeof(plumb_groups)");
  call.groups.grouping = 0;
  expect_refused("groups.grouping is 0");
  call.groups.grouping = 257;
  expect_refused("groups.grouping is 257");
  call.groups.index_bytes = 2;
  expect_refused("groups.index_bytes is 2");
  call.groups.count = -1;
  expect_refused("groups.count is -1");
  call.groups.count = (1 << 30) + 1;
  expect_refused("groups.count is 1073741825; it must be from 0 to 2^30");
  EXPECT_EQ(plumb_grouped_mm(&call, nullptr, nullptr, 0, nullptr), PLUMB_INVALID_ARGUMENT);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "groups is null", plumb_last_error());
  EXPECT_EQ(plumb_grouped_mm_workspace_size(&call, &call.groups, nullptr), PLUMB_INVALID_ARGUMENT);
  EXPECT_EQ(plumb_grouped_mm_explain(&call, &call.groups, nullptr), PLUMB_INVALID_ARGUMENT);
}

TEST_F(GroupedValidate, AnOlderProgramsStructs) {
  use_list();
  call.size = offsetof(plumb_matmul_args, a_scaling);
  call.groups.size = offsetof(plumb_groups, scales);
  call.a_scaling.format = -1;
  call.groups.scales = reinterpret_cast<const plumb_group_scales*>(1);
  call.run();
  EXPECT_EQ(memory[63], 9 * 31 + 10 * 35 + 11 * 39);
}

TEST_F(GroupedValidate, ANewerProgramsStruct) {
  struct Newer : plumb_groups {
    std::int64_t option;
  } newer{call.groups, 0};
  newer.size = sizeof newer;
  EXPECT_EQ(plumb_grouped_mm(&call, &newer, nullptr, 0, nullptr), PLUMB_OK) << plumb_last_error();
  newer.option = 1;
  EXPECT_EQ(plumb_grouped_mm(&call, &newer, nullptr, 0, nullptr), PLUMB_UNSUPPORTED);
}

TEST_F(GroupedValidate, Shapes) {
  call.b.batch = 1;
  expect_refused("b has shape [1, 3, 4]; with PLUMB_SPLIT_M its batch must be the number of groups, 2");
  call.d.batch = 2;
  expect_refused("d has shape [2, 4, 4]; with PLUMB_SPLIT_M its batch must be 1");
  call.c = matrix(64, 4, 4).batched(2, 16);
  expect_refused("c has shape [2, 4, 4]; with PLUMB_SPLIT_M its batch must be 1");
  call.bias = matrix(64, 1, 4).batched(3, 4);
  expect_refused("bias has shape [3, 1, 4]; its batch must be 1 or the number of groups, 2");
  call.groups.grouping = PLUMB_SPLIT_N;
  expect_refused("a has shape [1, 4, 3]; with PLUMB_SPLIT_N its batch must be the number of groups, 2");
  call.groups.grouping = PLUMB_SPLIT_K;
  expect_refused("b has shape [2, 3, 4]; with PLUMB_SPLIT_K its batch must be 1");
  call.groups.grouping = PLUMB_MASKED;
  call.a.batch = 2;
  expect_refused("d has shape [1, 4, 4]; with PLUMB_MASKED its batch must be the number of groups, 2");
  call.b.rows = 2;
  expect_refused("b must have as many rows as a has columns");
  call.a.rows = call.d.rows = (1 << 30) + 1;
  expect_refused("a has shape [1, 1073741825, 3]; in a grouped product M, N and K may be at most 2^30");
  call.a.rows = call.d.rows = call.b.cols = call.d.cols = 1 << 20;
  expect_refused("M times N must be below 2^40");
}

TEST_F(GroupedValidate, Addresses) {
  call.groups.data = nullptr;
  expect_refused("groups.data is null");
  call.groups.data = &offsets[1];
  call.groups.index_bytes = 8;
  expect_refused("its address must be a multiple of 8");
  call.groups.status = reinterpret_cast<std::int32_t*>(reinterpret_cast<char*>(&memory[100]) + 2);
  expect_refused("groups.status is at");
  call.a.data = nullptr;
  expect_refused("a is null");
}

TEST_F(GroupedValidate, Overlaps) {
  call.d.data = &memory[39];  // The last element of the last expert.
  expect_refused("overlaps b at");
  call.groups.data = word_at(63);
  expect_refused("overlaps groups.data at");
  call.groups.status = word_at(63);
  expect_refused("the status word must share no memory with another argument");
  call.groups.status = word_at(0);
  expect_refused("overlaps a at");
  call.groups.status = &offsets[1];
  expect_refused("overlaps groups.data at");
  workspace = offsets.data();
  expect_refused("the workspace must share no memory with the groups");
  workspace = call.groups.status = word_at(100);
  expect_refused("overlaps workspace at");
  workspace = word_at(63);
  expect_refused("overlaps d at");
}

TEST_F(GroupedValidate, QueriesReadNoGroups) {
  call.groups.data = call.a.data = call.d.data = nullptr;
  EXPECT_EQ(call.workspace_size(), 0);
  use_list();
  call.groups.data = nullptr;
  EXPECT_STREQ(call.explain().backend, "cpu");
}

TEST_F(GroupedValidate, EachEntryOfAHostListLikeADenseCall) {
  use_list();
  call.d.dtype = PLUMB_F16;
  expect_refused("d has type FP16");
  call.c.dtype = PLUMB_F64;
  expect_refused("c has type FP64");
  entries[1].k = -3;
  expect_refused("group 1: a has shape [1, 3, -3]; no extent may be negative");
  entries[0].n = (1 << 30) + 1;
  expect_refused("group 0: b has shape [1, 3, 1073741825]; in a grouped product");
  entries[1].b = nullptr;
  expect_refused("group 1: b is null");
  entries[1].d_row_stride = 3;
  expect_refused("group 1: d with shape [1, 3, 4] and strides [0, 3, 1] overlaps itself");
  entries[1].beta.value = 1;
  expect_refused("group 1: beta is 1 but c is absent");
  call.c.dtype = PLUMB_F32;
  entries[1].beta.value = 1;
  expect_refused("group 1: c is null");
  workspace = word_at(63);
  expect_refused("group 1: workspace at");
}

TEST_F(GroupedValidate, AnOutputOverlapsAnotherGroup) {
  use_list();
  entries[0].d = &memory[63];
  expect_refused("overlaps d of group");
  entries[0].d = &memory[39];
  expect_refused("overlaps b of group 1");
  entries[0].a = &memory[63];
  expect_refused("overlaps a of group 0");
}

// Every output spans nearly the whole matrix, so comparing all pairs would take minutes.
TEST_F(GroupedValidate, ManyColumnSlicesOfOneMatrixAreAccepted) {
  constexpr int kCount = 30'000;
  std::vector<float> output(2UL * kCount);
  std::vector<plumb_group> slices(kCount, entry(0, 2, 0));
  for (int index = 0; index < kCount; ++index) {
    slices[index].n = 1;
    slices[index].d = &output[index];
    slices[index].d_row_stride = kCount;
  }
  GroupedMatmul(PLUMB_F32, PLUMB_F32, Groups::host_list(slices.data(), kCount), PLUMB_HOST).run();
  EXPECT_EQ(output.back(), 3 * 16 + 4 * 20 + 5 * 24);
}

}  // namespace
}  // namespace plumb
