#include "input/discover.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>

#include "input/process.hpp"
#include "read/cubin.hpp"
#include "read/ptx.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kHeadBytes = 1 << 16;
constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";

enum class Kind : uint8_t { kOther, kPtx, kCubin, kContainer, kArchive };

Kind kind_of(std::string_view head) {
  if (looks_like_cubin(head)) return Kind::kCubin;
  if (head.starts_with(ELFMAG) || head.starts_with(kFatbinMagic)) return Kind::kContainer;
  if (head.starts_with("PK\x03\x04") || head.starts_with("!<arch>\n")) return Kind::kArchive;
  return looks_like_ptx(head) ? Kind::kPtx : Kind::kOther;
}

// cuobjdump says of a file that is cut short only that it has no device code.
void require_whole(const fs::path& path) {
  const std::string head = read_file(path, sizeof(Elf64_Ehdr));
  uint64_t needed = sizeof(Elf64_Ehdr);
  if (head.size() == needed && head.starts_with(kFatbinMagic)) {
    std::memcpy(&needed, &head[8], sizeof(needed));
  } else if (head.size() == needed && head[EI_CLASS] == ELFCLASS64) {
    Elf64_Ehdr header;
    std::memcpy(&header, head.data(), sizeof(header));
    needed = header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize;
  }
  if (fs::file_size(path) < needed) throw BadInput("the file is truncated");
}

std::string member_of(const std::string& container, const std::string& member) {
  return container + "(" + member + ")";
}

template <class Iterator>
std::vector<fs::path> sorted_files(const Iterator& entries) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : entries) {
    if (std::error_code ignored; entry.is_regular_file(ignored)) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace

bool arch_selected(const std::vector<std::string>& filters, std::string_view arch) {
  return filters.empty() || std::ranges::any_of(filters, [&](const std::string& filter) {
           return filter == arch || filter == "sm_" + std::to_string(arch_number(arch));
         });
}

fs::path Discovery::fresh_path() {
  if (!scratch_) scratch_.emplace();
  return scratch_->path() / std::to_string(++paths_made_);
}

void Discovery::count_unpacked(uint64_t bytes) {
  if (bytes > kMaxUnpackedBytes - unpacked_) {
    throw BadInput("it unpacks to more than the limit of " + std::to_string(kMaxUnpackedBytes >> 30) + " GiB");
  }
  unpacked_ += bytes;
}

void Discovery::add(const fs::path& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return visit(path, path, 0, true);
  try {
    for (const fs::path& file : sorted_files(fs::recursive_directory_iterator(path))) visit(file, file, 0, false);
  } catch (const fs::filesystem_error& error) {
    bad_inputs.push_back(path.string() + ": " + error.what());
  }
}

void Discovery::visit(const fs::path& path, const std::string& name, int depth, bool named) {
  if (depth == 0) unpacked_ = 0;
  try {
    deadline_.check();
    identify(path, name, depth, named);
  } catch (const BadInput& error) {
    bad_inputs.push_back(name + ": " + error.what());
  } catch (const std::system_error& error) {
    bad_inputs.push_back(name + ": " + error.what());
  }
}

void Discovery::identify(const fs::path& path, const std::string& name, int depth, bool named) {
  const std::string head = read_file(path, kHeadBytes);
  const Kind kind = kind_of(head);
  if (kind == Kind::kContainer) return extract_device_code(path, name, named);
  if (kind == Kind::kArchive) return unpack(path, name, depth + 1);
  if (kind == Kind::kOther) {
    if (!named && !is_one_of(path.extension().string(), ".ptx .cubin .fatbin")) return;
    throw BadInput(head.empty() ? "the file is empty"
                                : "it is not PTX, a cubin, a fatbin, an object, a library, an executable or a wheel");
  }
  if (fs::file_size(path) > kMaxCodeBytes) {
    throw BadInput("it is larger than the limit of " + std::to_string(kMaxCodeBytes >> 20) +
                   " MiB for one PTX file or cubin");
  }
  units.push_back({fs::absolute(path), name, kind == Kind::kCubin});
}

void Discovery::extract_device_code(const fs::path& path, const std::string& name, bool named) {
  require_whole(path);
  // cuobjdump names what it extracts after the file, so it is given a plain name.
  const fs::path folder = fresh_path();
  const fs::path link = fresh_path().concat(".bin");
  fs::create_directory(folder);
  fs::create_symlink(fs::absolute(path), link);
  bool has_device_code = true;
  for (const std::string_view what : {"elf", "ptx"}) {
    std::vector<std::string> parts = archs_;
    if (parts.empty()) parts.emplace_back("all");
    for (size_t i = 0; i < parts.size() && has_device_code; ++i) {
      const ProcessResult result =
          run_tool({"cuobjdump", "--extract-" + std::string(what), parts[i], link}, folder, deadline_, [](auto) {});
      has_device_code = !contains(result.errors, "does not contain device code");
      const bool none_selected = contains(result.errors, "found to extract");
      if (!result.succeeded && has_device_code && !none_selected)
        throw BadInput("cuobjdump cannot read it: " + result.errors);
    }
  }
  if (!has_device_code && named) incomplete.push_back(name + ": it holds no device code");
  const std::vector<fs::path> files = sorted_files(fs::directory_iterator(folder));
  for (const fs::path& file : files) count_unpacked(fs::file_size(file));
  for (const fs::path& file : files) {
    std::string member = file.filename();
    if (member.starts_with(link.stem().string() + ".")) member.erase(0, member.find('.') + 1);
    visit(file, member_of(name, member), kMaxArchiveDepth, false);
  }
}

void Discovery::unpack(const fs::path& path, const std::string& name, int depth) {
  if (depth > kMaxArchiveDepth)
    throw BadInput("archives nest deeper than the limit of " + std::to_string(kMaxArchiveDepth));
  // The first pass only adds up the stated sizes, so that too large an archive is refused before any of it is written.
  for (const bool extracting : {false, true}) {
    const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(), &archive_read_free);
    const auto check = [&](auto status) {
      if (status >= ARCHIVE_WARN) return status;
      const char* reason = archive_error_string(reader.get());
      throw BadInput(std::string("the archive is truncated or damaged: ") + (reason ? reason : "it ends early"));
    };
    archive_read_support_format_zip_seekable(reader.get());
    archive_read_support_format_ar(reader.get());
    check(archive_read_open_filename(reader.get(), path.c_str(), kHeadBytes));
    for (archive_entry* entry = nullptr; check(archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
      auto left = static_cast<uint64_t>(archive_entry_size(entry));
      if (!extracting) {
        count_unpacked(left);
        continue;
      }
      const fs::path member = fresh_path();  // Never the member's own name, which could lead anywhere.
      std::ofstream file;
      std::string block(kHeadBytes, '\0');
      while (const la_ssize_t size = check(archive_read_data(reader.get(), block.data(), block.size()))) {
        deadline_.check();
        if (size < 0 || static_cast<uint64_t>(size) > left)
          throw BadInput("the archive is damaged: a member is not as it states");
        left -= size;
        if (!file.is_open() && kind_of({block.data(), static_cast<size_t>(size)}) == Kind::kOther) break;
        if (!file.is_open()) file.open(member, std::ios::binary);
        if (!file.write(block.data(), size).flush()) throw BadInput("cannot write to " + member.string());
      }
      const char* member_name = archive_entry_pathname(entry);
      if (file.is_open()) visit(member, member_of(name, member_name ? member_name : "?"), depth, false);
    }
  }
}

}  // namespace plumb::check
