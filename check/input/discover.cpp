#include "input/discover.hpp"

#include <ar.h>
#include <archive.h>
#include <archive_entry.h>
#include <elf.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <memory>

#include "input/fatbin.hpp"
#include "input/process.hpp"
#include "read/cubin.hpp"
#include "read/ptx.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kHeadBytes = 1 << 16, kFatbinHeaderBytes = 16;

enum class Kind : uint8_t { kOther, kPtx, kCubin, kContainer, kArchive, kThinArchive, kCompressed, kUnread };

constexpr std::string_view kUnreadCode =
    "LTO-IR or Tile IR, which plumb-check cannot read; check what it is linked or compiled to";

struct Magic {
  Kind kind;
  std::string_view bytes;
  size_t offset = 0;
};

constexpr Magic kMagics[] = {
    {Kind::kContainer, ELFMAG},          {Kind::kContainer, kFatbinMagic},
    {Kind::kArchive, "PK\x03\x04"},      {Kind::kArchive, ARMAG},
    {Kind::kArchive, "ustar", 257},      {Kind::kThinArchive, "!<thin>\n"},
    {Kind::kCompressed, "\x1F\x8B\x08"},                                           // gzip
    {Kind::kCompressed, "\xFD\x37zXZ"},  {Kind::kCompressed, "\x28\xB5\x2F\xFD"},  // Zstandard
    {Kind::kCompressed, "1AY&SY", 4},                                              // bzip2
    {Kind::kUnread, "\xED\x43\x4E\x7F"},                                           // LTO-IR
    {Kind::kUnread, "\x7FTileIR"},
};

Kind kind_of(std::string_view head) {
  if (looks_like_cubin(head)) return Kind::kCubin;
  if (looks_like_ptx(head)) return Kind::kPtx;
  for (const Magic& magic : kMagics) {
    if (head.size() >= magic.offset && head.substr(magic.offset).starts_with(magic.bytes)) return magic.kind;
  }
  return Kind::kOther;
}

// A file with such a name is never passed over, wherever it lies.
bool has_code_name(const fs::path& path) { return is_one_of(path.extension().string(), ".ptx .cubin .fatbin"); }

std::string why_not_code(bool empty) {
  return empty ? "the file is empty"
               : "it is not PTX, a cubin, a fatbin, an object, a library, an executable or a wheel";
}

// libarchive reads no thin archives. They hold only tables, and the one named // has the members' paths.
std::vector<std::string> thin_members(std::string_view archive) {
  std::vector<std::string> members;
  for (archive.remove_prefix(SARMAG); !archive.empty();) {
    ar_hdr header{};
    size_t size = 0;
    archive.remove_prefix(archive.copy(reinterpret_cast<char*>(&header), sizeof(header)));
    std::from_chars(std::begin(header.ar_size), std::end(header.ar_size), size);
    if (std::memcmp(header.ar_fmag, ARFMAG, sizeof(header.ar_fmag)) != 0 || size > archive.size())
      throw BadInput("the archive is truncated or damaged");
    if (std::memcmp(header.ar_name, "//", 2) == 0) {
      for (std::string_view table = archive.substr(0, size); !table.empty();) {
        if (const std::string_view line = take_until(table, '\n'); line.ends_with('/'))
          members.emplace_back(line.substr(0, line.size() - 1));
      }
      break;
    }
    archive.remove_prefix(std::min(size + size % 2, archive.size()));
  }
  return members;
}

// cuobjdump says of a file that is cut short only that it has no device code.
void require_whole(const fs::path& path) {
  const std::string head = read_file(path, sizeof(Elf64_Ehdr));
  uint64_t needed = sizeof(Elf64_Ehdr);
  if (head.size() == needed && head.starts_with(kFatbinMagic)) {
    std::memcpy(&needed, &head[8], sizeof(needed));
    needed += kFatbinHeaderBytes;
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

std::vector<fs::path> sorted_entries(const fs::path& folder) {
  std::vector<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
  std::ranges::sort(entries);
  return entries;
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

void Discovery::add(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    std::error_code ignored;
    fs::is_directory(path, ignored) ? search(path) : visit(path, path, 0, true);
  }
  // A link may lead anywhere, even to the root.
  for (const fs::path& link : folder_links_) {
    if (first_time(link)) incomplete.push_back(link.string() + ": a link to a folder is followed only if it is named");
  }
}

bool Discovery::first_time(const fs::path& path) {
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  return missing || seen_.insert(real).second;
}

void Discovery::search(const fs::path& folder) {
  if (!first_time(folder)) return;
  try {
    for (const fs::path& entry : sorted_entries(folder)) {
      std::error_code ignored;
      if (fs::is_directory(entry, ignored)) {
        fs::is_symlink(entry, ignored) ? folder_links_.push_back(entry) : search(entry);
      } else if ((fs::is_regular_file(entry, ignored) || has_code_name(entry)) && first_time(entry)) {
        visit(entry, entry, 0, false);
      }
    }
  } catch (const fs::filesystem_error& error) {
    bad_inputs.push_back(folder.string() + ": " + error.code().message());
  }
}

void Discovery::visit(const fs::path& path, const std::string& name, int depth, bool named) {
  if (depth == 0) unpacked_ = 0;
  try {
    deadline_.check();
    const size_t before = found();
    identify(path, name, depth, named);
    if (named && found() == before) incomplete.push_back(name + ": it holds no device code");
  } catch (const BadInput& error) {
    bad_inputs.push_back(name + ": " + error.what());
  } catch (const std::system_error& error) {
    bad_inputs.push_back(name + ": " + error.what());
  }
}

void Discovery::identify(const fs::path& path, const std::string& name, int depth, bool named) {
  const std::string head = read_file(path, kHeadBytes);
  const Kind kind = kind_of(head);
  if (kind == Kind::kContainer) return extract_device_code(path, name);
  if (kind == Kind::kArchive || kind == Kind::kCompressed)
    return unpack(path, name, depth + 1, kind == Kind::kCompressed);
  if (kind == Kind::kUnread) return incomplete.push_back(name + ": it is " + std::string(kUnreadCode));
  if (kind == Kind::kThinArchive) return follow_thin_archive(path, name, depth);
  if (kind == Kind::kOther) {
    if (!named && !has_code_name(path)) return;
    throw BadInput(why_not_code(head.empty()));
  }
  if (fs::file_size(path) > kMaxCodeBytes) {
    throw BadInput("it is larger than the limit of " + std::to_string(kMaxCodeBytes >> 20) +
                   " MiB for one PTX file or cubin");
  }
  units.push_back({fs::absolute(path), name, kind == Kind::kCubin});
}

void Discovery::extract_device_code(const fs::path& path, const std::string& name) {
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
      if (parts[i].ends_with('f')) parts[i].pop_back();  // A cubin for sm_120f is named as one for sm_120.
      const ProcessResult result =
          run_tool({"cuobjdump", "--extract-" + std::string(what), parts[i], link}, folder, deadline_, [](auto) {});
      has_device_code = !contains(result.errors, "does not contain device code");
      const bool none_selected = contains(result.errors, "found to extract");
      if (!result.succeeded && has_device_code && !none_selected)
        throw BadInput("cuobjdump cannot read it: " + result.errors);
    }
  }
  for (const int arch : unread_archs(path)) {
    const auto same_number = [&](const std::string& filter) { return arch_number(filter) == arch; };
    if (archs_.empty() || std::ranges::any_of(archs_, same_number))
      incomplete.push_back(name + ": some of its code for sm_" + std::to_string(arch) + " is only " +
                           std::string(kUnreadCode));
  }
  code_holders_ += has_device_code;
  const std::vector<fs::path> files = sorted_entries(folder);
  for (const fs::path& file : files) count_unpacked(fs::file_size(file));
  for (const fs::path& file : files) {
    std::string member = file.filename();
    if (member.starts_with(link.stem().string() + ".")) member.erase(0, member.find('.') + 1);
    visit(file, member_of(name, member), kMaxArchiveDepth, false);
  }
}

void Discovery::follow_thin_archive(const fs::path& path, const std::string& name, int depth) {
  if (depth > 0) throw BadInput("it is a thin archive within an archive, so its members are not there");
  for (const std::string& member : thin_members(read_file(path, kMaxCodeBytes))) {
    const fs::path file = fs::canonical(path).parent_path() / member;
    if (first_time(file))
      visit(file, member_of(name, member), depth + 1, false);
    else
      ++code_holders_;
  }
}

void Discovery::unpack(const fs::path& path, const std::string& name, int depth, bool compressed) {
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
    if (compressed) {
      archive_read_support_filter_all(reader.get());
      archive_read_support_format_raw(reader.get());
      archive_read_support_format_empty(reader.get());
    } else {
      archive_read_support_format_zip_seekable(reader.get());
      archive_read_support_format_ar(reader.get());
      archive_read_support_format_tar(reader.get());
    }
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
        if (compressed && size > 0) count_unpacked(left = size);  // It states no size.
        if (size < 0 || static_cast<uint64_t>(size) > left)
          throw BadInput("the archive is damaged: a member is not as it states");
        left -= size;
        if (!file.is_open() && kind_of({block.data(), static_cast<size_t>(size)}) == Kind::kOther) break;
        if (!file.is_open()) file.open(member, std::ios::binary);
        if (!file.write(block.data(), size).flush()) throw BadInput("cannot write to " + member.string());
      }
      const char* stated_name = archive_entry_pathname(entry);
      const std::string member_name = compressed ? fs::path(name).stem().string() : stated_name ? stated_name : "?";
      if (file.is_open()) {
        visit(member, member_of(name, member_name), depth, false);
      } else if (archive_entry_filetype(entry) == AE_IFREG && has_code_name(member_name)) {
        bad_inputs.push_back(member_of(name, member_name) + ": " +
                             why_not_code(!compressed && archive_entry_size(entry) == 0));
      }
    }
  }
}

}  // namespace plumb::check
