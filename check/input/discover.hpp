// Finds the PTX and cubins in whatever the user names.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "input/files.hpp"
#include "ir/limits.hpp"

namespace plumb::check {

struct Unit {
  std::filesystem::path path;
  std::string name;  // for messages: lib.whl(pkg/lib.so)(lib.3.sm_90a.cubin)
  bool cubin = false;
};

// sm_90 stands for sm_90a and sm_90f too. No filter stands for all.
bool arch_selected(const std::vector<std::string>& filters, std::string_view arch);

// What it unpacks lasts as long as it does.
class Discovery {
 public:
  Discovery(const std::vector<std::string>& archs, const Deadline& deadline) : archs_(archs), deadline_(deadline) {}

  void add(const std::vector<std::string>& paths);

  std::vector<Unit> units;
  std::vector<std::string> bad_inputs, incomplete;

 private:
  void search(const std::filesystem::path& folder);
  // Links and thin archives can lead to a file or folder many times.
  bool first_time(const std::filesystem::path& path);
  // A file that was only come across is passed over if it is of no known kind.
  void visit(const std::filesystem::path& path, const std::string& name, int depth, bool named);
  void identify(const std::filesystem::path& path, const std::string& name, int depth, bool named);
  void extract_device_code(const std::filesystem::path& path, const std::string& name);
  // A compressed file is an archive of one member.
  void unpack(const std::filesystem::path& path, const std::string& name, int depth, bool compressed);
  void follow_thin_archive(const std::filesystem::path& path, const std::string& name, int depth);
  void count_unpacked(uint64_t bytes);
  std::filesystem::path fresh_path();
  // It grows with anything that is, or may be, device code.
  size_t found() const { return units.size() + bad_inputs.size() + incomplete.size() + code_holders_; }

  const std::vector<std::string>& archs_;
  const Deadline& deadline_;
  std::optional<TemporaryFolder> scratch_;
  std::set<std::filesystem::path> seen_;
  std::vector<std::filesystem::path> folder_links_;
  size_t paths_made_ = 0;
  size_t code_holders_ = 0;  // files that may give no unit, since --arch leaves their code out or they were seen before
  uint64_t unpacked_ = 0;
};

}  // namespace plumb::check
