#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace plumb::check {

// At most the first `limit` bytes. Throws BadInput unless it is a regular file that can be read.
std::string read_file(const std::filesystem::path& path, uint64_t limit = UINT64_MAX);

// Writes all of it or nothing, and through a link. Throws std::system_error.
void replace_file(const std::filesystem::path& path, const std::string& bytes);

class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace plumb::check
