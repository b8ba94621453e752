#include "read/dwarf.hpp"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "read/words.hpp"

namespace plumb::check {
namespace {

constexpr int kMaxDepth = 16, kStepsPerFunction = 1024;
constexpr size_t kMaxNameLength = 100;

// DWARF's own numbers.
enum Tag : uint16_t {
  kArray = 0x01,
  kParameter = 0x05,
  kMember = 0x0d,
  kPointer = 0x0f,
  kReference = 0x10,
  kBase = 0x1c,
  kSubprogram = 0x2e
};
enum Attribute : uint16_t {
  kName = 0x03,
  kByteSize = 0x0b,
  kCount = 0x37,
  kMemberOffset = 0x38,
  kType = 0x49,
  kLinkageName = 0x6e,
  kMipsLinkageName = 0x2007
};
enum Form : uint8_t {
  kAddress = 0x01,
  kBlock2 = 0x03,
  kBlock4,
  kData2,
  kData4,
  kData8,
  kString,
  kBlock,
  kBlock1,
  kData1,
  kFlag,
  kSigned,
  kStringOffset,
  kUnsigned,
  kSectionReference,
  kReference1,
  kReference2,
  kReference4,
  kReference8,
  kSectionOffset = 0x17,
  kExpression,
  kPresent
};
constexpr char kPlusConstant = 0x23;

// Past the end, all reads as zeros.
struct Cursor {
  std::string_view take(uint64_t size) {
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }

  uint64_t fixed(size_t size) {
    uint64_t value = 0;
    take(size).copy(reinterpret_cast<char*>(&value), size);
    return value;
  }

  uint64_t variable() {
    uint64_t value = 0, byte = 0x80;
    for (int shift = 0; byte & 0x80 && shift < 64; shift += 7) value |= ((byte = fixed(1)) & 0x7f) << shift;
    return value;
  }

  std::string_view rest;
};

struct Abbreviation {
  uint64_t tag = 0;
  bool has_children = false;
  std::vector<std::pair<uint64_t, uint64_t>> attributes;  // with their forms
};

struct Entry {
  uint64_t tag = 0;
  std::string_view name, linkage_name;
  uint64_t type = 0, size = 0, count = 0;
  std::optional<uint64_t> offset;
  std::vector<const Entry*> children;
};

struct Value {
  uint64_t number = 0;
  std::string_view bytes;
};

std::optional<Value> read_value(Cursor& cursor, uint64_t form, uint64_t unit) {
  switch (form) {
    case kPresent:
      return Value{};
    case kData1:
    case kFlag:
      return Value{cursor.fixed(1)};
    case kData2:
      return Value{cursor.fixed(2)};
    case kData4:
    case kStringOffset:
    case kSectionOffset:
      return Value{cursor.fixed(4)};
    case kData8:
    case kAddress:
    case kSectionReference:
      return Value{cursor.fixed(8)};
    case kSigned:
    case kUnsigned:
      return Value{cursor.variable()};
    case kReference1:
    case kReference2:
    case kReference4:
    case kReference8:
      return Value{unit + cursor.fixed(size_t{1} << (form - kReference1))};
    case kString:
      return Value{0, take_until(cursor.rest, '\0')};
    case kBlock1:
    case kBlock2:
    case kBlock4:
      return Value{0, cursor.take(cursor.fixed(form == kBlock1 ? 1 : form == kBlock2 ? 2 : 4))};
    case kBlock:
    case kExpression:
      return Value{0, cursor.take(cursor.variable())};
    default:
      return std::nullopt;
  }
}

class DebugInfo {
 public:
  DebugInfo(std::string_view info, std::string_view abbreviations) {
    // Each unit has its own table, and they lie in the same order.
    for (Cursor units{info}, tables{abbreviations}; !units.rest.empty();) {
      const uint64_t start = info.size() - units.rest.size();
      Cursor unit{units.take(units.fixed(4))};
      if (unit.fixed(2) > 4) return;
      unit.take(5);
      if (!read_unit(unit, start, info, read_table(tables))) return;
    }
  }

  std::map<std::string, FieldNames> names() {
    std::map<std::string, FieldNames> found;
    for (const auto& [offset, entry] : entries_) {
      if (entry.tag != kSubprogram) continue;
      FieldNames& fields = found[std::string(entry.linkage_name.empty() ? entry.name : entry.linkage_name)];
      uint32_t position = 0;
      steps_ = kStepsPerFunction;
      for (const Entry* child : entry.children) {
        if (child->tag == kParameter)
          name_fields(fields, position++, 0, std::string(child->name.substr(0, kMaxNameLength)), child->type, 0);
      }
    }
    return found;
  }

 private:
  using Table = std::unordered_map<uint64_t, Abbreviation>;

  static Table read_table(Cursor& cursor) {
    Table table;
    while (const uint64_t code = cursor.variable()) {
      Abbreviation& one = table[code];
      one.tag = cursor.variable();
      one.has_children = cursor.fixed(1);
      while (const uint64_t attribute = cursor.variable()) one.attributes.emplace_back(attribute, cursor.variable());
      cursor.variable();
    }
    return table;
  }

  bool read_unit(Cursor cursor, uint64_t start, std::string_view section, const Table& table) {
    for (std::vector<Entry*> parents; !cursor.rest.empty();) {
      const uint64_t offset = cursor.rest.data() - section.data(), code = cursor.variable();
      if (code == 0 && !parents.empty()) parents.pop_back();
      if (code == 0) continue;
      const auto known = table.find(code);
      if (known == table.end() || known->second.attributes.size() > kStepsPerFunction) return false;
      Entry& entry = entries_[offset];
      entry.tag = known->second.tag;
      if (!parents.empty()) parents.back()->children.push_back(&entry);
      if (known->second.has_children) parents.push_back(&entry);
      for (const auto& [attribute, form] : known->second.attributes) {
        const std::optional<Value> value = read_value(cursor, form, start);
        if (!value) return false;
        set(entry, attribute, *value);
      }
    }
    return true;
  }

  static void set(Entry& entry, uint64_t attribute, Value value) {
    if (attribute == kName) entry.name = value.bytes;
    if (attribute == kLinkageName || attribute == kMipsLinkageName) entry.linkage_name = value.bytes;
    if (attribute == kType) entry.type = value.number;
    if (attribute == kByteSize) entry.size = value.number;
    if (attribute == kCount) entry.count = value.number;
    if (attribute == kMemberOffset)
      entry.offset = value.bytes.starts_with(kPlusConstant) ? Cursor{value.bytes.substr(1)}.variable() : value.number;
  }

  // Through typedefs and qualifiers.
  const Entry* resolve(uint64_t type) const {
    for (int depth = 0; depth < kMaxDepth; ++depth) {
      const auto found = entries_.find(type);
      if (found == entries_.end()) break;
      const Entry& entry = found->second;
      if (!entry.type || entry.size || entry.tag == kPointer || entry.tag == kReference || entry.tag == kArray)
        return &entry;
      type = entry.type;
    }
    return nullptr;
  }

  // The innermost field that starts at a byte names it.
  void name_fields(FieldNames& fields, uint32_t position, uint64_t offset, const std::string& name, uint64_t type,
                   int depth) {
    if (name.empty() || name.size() > kMaxNameLength) return;
    fields[{position, offset}] = name;
    const Entry* entry = resolve(type);
    if (!entry || depth == kMaxDepth) return;
    if (entry->tag == kArray) {
      const Entry* element = resolve(entry->type);
      const uint64_t size = !element ? 0 : element->tag == kPointer ? 8 : element->size;
      const uint64_t count = size && entry->children.size() == 1 ? entry->children[0]->count : 0;
      for (uint64_t i = 0; i < std::min<uint64_t>(count, kMaxDepth) && steps_-- > 0; ++i)
        name_fields(fields, position, offset + i * size, name + '[' + std::to_string(i) + ']', entry->type, depth + 1);
    }
    for (size_t i = 0; i < entry->children.size() && steps_-- > 0; ++i) {
      const Entry& part = *entry->children[i];
      if (!part.offset || (part.tag != kMember && part.tag != kBase)) continue;
      const std::string whole =
          part.name.empty() ? name : name + '.' + std::string(part.name.substr(0, kMaxNameLength));
      name_fields(fields, position, offset + *part.offset, whole, part.type, depth + 1);
    }
  }

  std::map<uint64_t, Entry> entries_;  // by offset in the section
  int steps_ = 0;
};

}  // namespace

std::map<std::string, FieldNames> read_field_names(std::string_view info, std::string_view abbreviations) {
  return DebugInfo(info, abbreviations).names();
}

}  // namespace plumb::check
