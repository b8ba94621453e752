#include "input/files.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "ir/limits.hpp"

namespace plumb::check {

std::string read_file(const std::filesystem::path& path, uint64_t limit) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) throw BadInput(error == std::errc::not_supported ? "it is not a regular file" : error.message());
  std::string bytes(std::min(size, limit), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
    throw BadInput("cannot read it: " + std::generic_category().message(errno));
  }
  return bytes;
}

void replace_file(const std::filesystem::path& path, const std::string& bytes) {
  const std::filesystem::path target = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  const TemporaryFolder beside(target.parent_path());
  const std::filesystem::path draft = beside.path() / "draft";
  if (!(std::ofstream(draft, std::ios::binary) << bytes << std::flush))
    throw std::system_error(errno, std::generic_category());
  std::filesystem::rename(draft, target);
}

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) {
  std::string name = std::filesystem::absolute(parent) / "plumb-check-XXXXXX";
  if (!mkdtemp(name.data())) throw std::system_error(errno, std::generic_category(), "cannot make " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace plumb::check
