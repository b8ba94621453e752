#include "read/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/limits.hpp"
#include "read/dwarf.hpp"
#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr uint8_t kEntryFlag = 0x10, kSharedFlag = 0x40;
constexpr uint32_t kAllocationAlignment = 256;
constexpr uint32_t kMaxParameters = 32768, kBankBytes = 65536;

// The attributes of a .nv.info section that matter here.
enum Attribute : uint8_t {
  kMaxThreads = 0x05,
  kParameterBankInfo = 0x0a,
  kRequiredThreads = 0x10,
  kParameterInfo = 0x17,
  kLargeParameterInfo = 0x45,
};

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw BadInput("the cubin is truncated or damaged");
  return bytes.substr(offset, size);
}

template <class T>
T read_at(std::string_view bytes, uint64_t offset) {
  T value;
  slice(bytes, offset, sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

std::vector<uint32_t> words_of(std::string_view bytes) {
  std::vector<uint32_t> words(bytes.size() / 4);
  for (size_t i = 0; i < words.size(); ++i) words[i] = read_at<uint32_t>(bytes, 4 * i);
  return words;
}

std::string_view string_at(std::string_view table, uint64_t offset) {
  slice(table, offset, 1);
  return table.substr(offset, table.find('\0', offset) - offset);
}

void read_attributes(std::string_view info, CubinKernel& kernel) {
  for (size_t at = 0; at + 4 <= info.size();) {
    const bool sized = info[at] == 4;
    const auto attribute = static_cast<uint8_t>(info[at + 1]);
    const std::string_view value = slice(info, at + 4, sized ? read_at<uint16_t>(info, at + 2) : 0);
    at += 4 + value.size();
    if (!sized) continue;
    if (attribute == kParameterBankInfo) kernel.parameter_base = read_at<uint16_t>(value, 4);
    if (attribute == kParameterInfo || attribute == kLargeParameterInfo) {
      const uint32_t position = read_at<uint16_t>(value, 4) % kMaxParameters, packed = read_at<uint32_t>(value, 8);
      if (position >= kernel.parameters.size()) kernel.parameters.resize(position + 1);
      kernel.parameters[position] = {read_at<uint16_t>(value, 6),
                                     attribute == kParameterInfo ? packed >> 18 : packed & 0xffff};
    }
    if (attribute == kMaxThreads || attribute == kRequiredThreads) {
      auto size = read_at<std::array<uint32_t, 3>>(value, 0);
      for (uint32_t& extent : size) extent = std::clamp(extent, 1U, 1024U);
      kernel.block.max_threads = std::min(size[0] * size[1] * size[2], 1024U);
      kernel.block.bounded = true;
      if (attribute == kRequiredThreads) kernel.block.size = size;
    }
  }
  for (Parameter& parameter : kernel.parameters) parameter.offset += kernel.parameter_base;
}

uint32_t as_alignment(uint64_t bytes) { return std::bit_floor(std::clamp<uint64_t>(bytes, 1, 1024)); }

Symbol variable(const Elf64_Sym& entry, std::string_view name, const Elf64_Shdr* section, bool linked) {
  Symbol symbol{.name = std::string(name), .space = Space::kGlobal, .size = entry.st_size};
  if (entry.st_other & kSharedFlag && !linked) {
    // Until it is linked, a shared variable's value is its alignment. The linker gives dynamic memory 16.
    symbol.space = Space::kShared;
    symbol.alignment = section ? as_alignment(entry.st_value) : 16;
  } else if (section) {
    symbol.alignment = linked ? kAllocationAlignment : as_alignment(section->sh_addralign);
    symbol.residue = entry.st_value % symbol.alignment;
  }
  return symbol;
}

}  // namespace

bool looks_like_cubin(std::string_view bytes) {
  return bytes.size() >= 20 && bytes.starts_with(ELFMAG) && read_at<uint16_t>(bytes, 18) == EM_CUDA;
}

Cubin read_cubin(std::string_view bytes) {
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64) throw BadInput("the cubin is not a 64-bit one");
  slice(bytes, header.e_phoff, uint64_t{header.e_phnum} * sizeof(Elf64_Phdr));
  const auto first = read_at<Elf64_Shdr>(bytes, header.e_shoff);  // It holds the counts too large for the header.
  const uint64_t section_count = header.e_shnum ? header.e_shnum : first.sh_size;
  std::vector<Elf64_Shdr> sections;
  sections.reserve(std::min<uint64_t>(section_count, bytes.size() / sizeof(Elf64_Shdr)));
  for (uint64_t i = 0; i < section_count; ++i) {
    sections.push_back(read_at<Elf64_Shdr>(bytes, header.e_shoff + i * sizeof(Elf64_Shdr)));
  }
  const auto contents = [&](uint64_t index) {
    if (index >= sections.size()) throw BadInput("the cubin is truncated or damaged");
    return slice(bytes, sections[index].sh_offset, sections[index].sh_size);
  };
  const std::string_view names = contents(header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx);

  Cubin cubin;
  cubin.arch = static_cast<int>((header.e_ident[EI_ABIVERSION] >= 8 ? header.e_flags >> 8 : header.e_flags) & 0xff);
  std::vector<std::string_view> symbol_names;
  const auto table = std::find_if(sections.begin(), sections.end(), [](auto& s) { return s.sh_type == SHT_SYMTAB; });
  for (uint64_t at = 0; table != sections.end() && at < table->sh_size; at += sizeof(Elf64_Sym)) {
    const auto entry = read_at<Elf64_Sym>(contents(table - sections.begin()), at);
    const std::string_view name = symbol_names.emplace_back(string_at(contents(table->sh_link), entry.st_name));
    const bool defined = entry.st_shndx != SHN_UNDEF && entry.st_shndx < sections.size();
    if (ELF64_ST_TYPE(entry.st_info) == STT_FUNC) {
      if (entry.st_other & kEntryFlag && entry.st_shndx != SHN_UNDEF) cubin.kernels[std::string(name)];
    } else if (ELF64_ST_TYPE(entry.st_info) != STT_SECTION) {
      cubin.variables[std::string(name)] =
          variable(entry, name, defined ? &sections[entry.st_shndx] : nullptr, header.e_type != ET_REL);
    }
  }
  std::unordered_set<uint64_t> relocated;
  for (const Elf64_Shdr& section : sections) {
    if ((section.sh_type == SHT_REL || section.sh_type == SHT_RELA) && section.sh_size > 0)
      relocated.insert(section.sh_info);
  }
  std::string_view debug_info, debug_abbreviations;
  for (size_t i = 0; i < sections.size(); ++i) {
    const std::string_view name = string_at(names, sections[i].sh_name);
    if (name.starts_with(".text.")) cubin.has_code = !contents(i).empty() || cubin.has_code;
    if (name == ".debug_info") debug_info = contents(i);
    if (name == ".debug_abbrev") debug_abbreviations = contents(i);
    if (name == ".note.nv.tkinfo") cubin.family = contains(contents(i), "-arch sm_" + std::to_string(cubin.arch) + 'f');
    if (name.starts_with(".nv.info.")) {
      const auto kernel = cubin.kernels.find(std::string(name.substr(9)));
      if (kernel != cubin.kernels.end()) read_attributes(contents(i), kernel->second);
    }
    if (const auto kernel =
            name.starts_with(".nv.shared.") ? cubin.kernels.find(std::string(name.substr(11))) : cubin.kernels.end();
        kernel != cubin.kernels.end())
      kernel->second.shared_bytes = sections[i].sh_size;
    if (name.starts_with(".nv.constant2.") && !relocated.contains(i)) {
      const auto kernel = cubin.kernels.find(std::string(name.substr(14)));
      if (kernel != cubin.kernels.end()) kernel->second.literals = words_of(contents(i).substr(0, kBankBytes));
    }
    if (name == ".rela.nv.constant4" || name == ".rel.nv.constant4") {
      const size_t step = sections[i].sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
      for (uint64_t at = 0; at < sections[i].sh_size; at += step) {
        const auto entry = read_at<Elf64_Rel>(contents(i), at);
        const uint64_t symbol = ELF64_R_SYM(entry.r_info);
        if (symbol < symbol_names.size()) cubin.address_table[entry.r_offset] = symbol_names[symbol];
      }
    }
  }
  for (auto& [name, fields] : read_field_names(debug_info, debug_abbreviations)) {
    if (const auto kernel = cubin.kernels.find(name); kernel != cubin.kernels.end())
      kernel->second.field_names = std::move(fields);
  }
  return cubin;
}

}  // namespace plumb::check
