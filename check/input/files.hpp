#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace plumb::check {

// At most the first `limit` bytes. Throws BadInput unless it is a regular file that can be read.
std::string read_file(const std::filesystem::path& path, uint64_t limit = UINT64_MAX);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace plumb::check
