#include "support.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "read/ptx.hpp"

namespace plumb::check::test {

bool have(const std::string& tool) {
  const std::string line = "command -v '" + tool + "' >/dev/null";
  return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
}

std::string read(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::string after(const std::string& text, const std::string& marker) {
  const size_t at = text.find(marker);
  return at == std::string::npos ? "" : text.substr(at + marker.size(), text.find('\n', at) - at - marker.size());
}

std::string kernel(const std::string& body, const std::string& declarations) {
  return ".version 8.0\n.target sm_90a\n.address_size 64\n" + declarations + R"(
.visible .entry k(.param .u64 p, .param .u32 n) {
.reg .pred %p<9>; .reg .b32 %r<99>; .reg .b64 %rd<9>;
ld.param.u64 %rd0, [p];
ld.param.u32 %r0, [n];
mov.u32 %r1, %tid.x;
)" + body +
         "\nret;\n}\n";
}

Outcome check_ptx(const std::string& text, const std::vector<std::string>& facts) {
  Settings settings{.contracts = true};
  for (const std::string& fact : facts) settings.facts.push_back({"", parse_fact(fact)});
  return check_module(read_ptx(text), "k.ptx", settings);
}

InFolder::InFolder() {
  std::string name = std::filesystem::temp_directory_path() / "plumb-check-test-XXXXXX";
  folder_ = mkdtemp(name.data());
}

InFolder::~InFolder() { std::filesystem::remove_all(folder_); }

void InFolder::write(const std::string& name, const std::string& contents) const {
  std::filesystem::create_directories((folder_ / name).parent_path());
  std::ofstream(folder_ / name, std::ios::binary) << contents;
}

Result InFolder::shell(const std::string& command) const {
  const std::string line = "cd '" + folder_.string() + "' && { " + command + "; } >.out 2>.err";
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read(folder_ / ".out"), read(folder_ / ".err")};
}

testing::AssertionResult says(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no \"" << part << "\" in:\n" << text;
}

testing::AssertionResult succeeds(const Result& result) {
  if (result.code == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "exit code " << result.code << '\n' << result.out << result.err;
}

}  // namespace plumb::check::test
