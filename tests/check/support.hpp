#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "rules/rules.hpp"

namespace plumb::check::test {

inline const std::string kFolder = PLUMB_CHECK_TESTS;

struct Result {
  int code;
  std::string out, err;
};

bool have(const std::string& tool);

#define REQUIRE_TOOL(tool) \
  if (!have(tool)) GTEST_SKIP() << (tool) << " is not on PATH"

std::string read(const std::filesystem::path& path);

// The rest of the first line that has the marker, or nothing.
std::string after(const std::string& text, const std::string& marker);

// A kernel k(pointer p, int n) for sm_90a, with p in %rd0, n in %r0 and threadIdx.x in %r1. `body` starts on line 10.
std::string kernel(const std::string& body, const std::string& declarations = "");

Outcome check_ptx(const std::string& text, const std::vector<std::string>& facts = {});

// Each test runs its commands in a folder of its own.
class InFolder : public testing::Test {
 protected:
  InFolder();
  ~InFolder() override;

  void write(const std::string& name, const std::string& contents) const;
  Result shell(const std::string& command) const;
  Result check(const std::string& arguments) const { return shell(PLUMB_CHECK_COMMAND " " + arguments); }

  std::filesystem::path folder_;
};

testing::AssertionResult says(const std::string& text, const std::string& part);
testing::AssertionResult succeeds(const Result& result);

}  // namespace plumb::check::test
