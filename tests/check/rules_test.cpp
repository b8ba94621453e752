// Each rule's whole output on rules/RULE.ptx, against the copy in rules/RULE.txt.
#include "rules/catalogue.hpp"
#include "support.hpp"

namespace plumb::check::test {
namespace {

using CheckRules = InFolder;

TEST_F(CheckRules, SayWhatTheStoredCopiesSay) {
  std::filesystem::copy(kFolder + "/rules", folder_);
  for (const Rule* rule : all_rules()) {
    const std::string id(rule->id), input = id + ".ptx";
    const Result result = check(after(read(folder_ / input), "// options: ").append(" ").append(input));
    EXPECT_TRUE(says(result.out, '[' + id + ']')) << result.err;
    EXPECT_EQ(result.out, read(folder_ / (id + ".txt")));
  }
}

}  // namespace
}  // namespace plumb::check::test
