#include "layout/value.hpp"

#include <algorithm>
#include <climits>
#include <type_traits>

#include "plumb/layout/notation.hpp"

namespace plumb::cli {
namespace {

using Arguments = const std::vector<Value>&;

[[noreturn]] void wrong_kind(const std::string& wanted, const Value& value) {
  throw Error(PLUMB_INVALID_ARGUMENT, "expected " + wanted + ", not " + describe(value));
}

IntTuple as_tuple(const Value& value) {
  if (const auto* tuple = std::get_if<IntTuple>(&value)) return *tuple;
  wrong_kind("an integer or a tuple", value);
}

std::int64_t as_integer(const Value& value) {
  const auto* tuple = std::get_if<IntTuple>(&value);
  if (tuple == nullptr || !tuple->is_integer() || *tuple == kAll) wrong_kind("an integer", value);
  return tuple->leaf[0];
}

int as_small_integer(const Value& value) {
  return static_cast<int>(std::clamp<std::int64_t>(as_integer(value), INT_MIN, INT_MAX));
}

Layout as_layout(const Value& value) {
  if (const auto* layout = std::get_if<Layout>(&value)) return *layout;
  if (const auto* shape = std::get_if<IntTuple>(&value)) return column_major(*shape);
  wrong_kind("a layout with no swizzle", value);
}

/// The layout that gives a value its coordinates.
Layout domain(const Value& value) {
  const auto* swizzled = std::get_if<SwizzledLayout>(&value);
  return swizzled != nullptr ? swizzled->layout : as_layout(value);
}

/// `original` with new coordinates, under the same swizzle.
Value with_domain(const Value& original, const Layout& layout) {
  const auto* swizzled = std::get_if<SwizzledLayout>(&original);
  if (swizzled == nullptr) return layout;
  return SwizzledLayout{swizzled->swizzle, layout, swizzled->origin};
}

template <Layout (*Operation)(const Layout&)>
Value reshaping(Arguments a) {
  return with_domain(a[0], Operation(domain(a[0])));
}

template <Layout (*Operation)(const Layout&, const Tiler&)>
Value tiling(Arguments a) {
  return with_domain(a[0], Operation(domain(a[0]), as_tiler(a[1])));
}

template <Layout (*Operation)(const Layout&, const Layout&)>
Value repeating(Arguments a) {
  return with_domain(a[0], Operation(domain(a[0]), as_layout(a[1])));
}

Value compose(Arguments a) {
  if (const auto* swizzle = std::get_if<Swizzle>(&a[0])) return composition(*swizzle, as_layout(a[1]));
  return tiling<composition>(a);
}

Value coalesce_by_profile(Arguments a) {
  return with_domain(a[0], coalesce(domain(a[0]), a.size() > 1 ? as_tuple(a[1]) : IntTuple(1)));
}

Value complement_in_span(Arguments a) {
  const Layout layout = as_layout(a[0]);
  return a.size() > 1 ? complement(layout, size(as_tuple(a[1]))) : complement(layout);
}

Value assemble(Arguments a) {
  if (std::holds_alternative<IntTuple>(a[0]) && a.size() <= 2) {
    return a.size() == 1 ? as_layout(a[0]) : Layout(as_tuple(a[0]), as_tuple(a[1]));
  }
  Layout result;
  for (const Value& mode : a) result.append(as_layout(mode));
  return result;
}

Value get_mode(Arguments a) {
  Layout mode = domain(a[0]);
  for (std::size_t i = 1; i < a.size(); ++i) mode = mode[as_small_integer(a[i])];
  return with_domain(a[0], mode);
}

Value slice_value(Arguments a) {
  if (const auto* swizzled = std::get_if<SwizzledLayout>(&a[1])) return slice(as_tuple(a[0]), *swizzled);
  return slice(as_tuple(a[0]), as_layout(a[1]));
}

Value offset_of_coordinate(Arguments a) {
  const SwizzledLayout map = as_drawable(a.size() > 2 ? Layout(as_tuple(a[1]), as_tuple(a[2])) : a[1]);
  return IntTuple(map.swizzle(map.origin + crd2idx(as_tuple(a[0]), map.layout)));
}

std::string describe_tiler(const Tiler& tiler) {
  if (!tiler.is_list()) return to_string(tiler.layout);
  std::string text = "[";
  for (int i = 0; i < tiler.layout.rank(); ++i) text += (i > 0 ? ", " : "") + describe_tiler(tiler[i]);
  return text + ']';
}

}  // namespace

std::string describe(const Value& value) {
  return std::visit(
      [](const auto& held) {
        if constexpr (std::is_same_v<decltype(held), const Tiler&>) {
          return describe_tiler(held);
        } else {
          return to_string(held);
        }
      },
      value);
}

Tiler as_tiler(const Value& value) {
  if (const auto* tiler = std::get_if<Tiler>(&value)) return *tiler;
  if (const auto* shape = std::get_if<IntTuple>(&value)) return *shape;
  return as_layout(value);
}

SwizzledLayout as_drawable(const Value& value) {
  if (const auto* swizzled = std::get_if<SwizzledLayout>(&value)) return *swizzled;
  if (const auto* swizzle = std::get_if<Swizzle>(&value)) {
    const std::int64_t rows = std::int64_t{1} << swizzle->bits;
    return {*swizzle, row_major({rows, (std::int64_t{1} << swizzle->period_bits()) / rows})};
  }
  return {{}, as_layout(value)};
}

const std::vector<Function>& layout_functions() {
  static const std::vector<Function> kFunctions = {
      {"size", "LAYOUT", 1, 1, [](Arguments a) -> Value { return IntTuple(domain(a[0]).size()); }},
      {"cosize", "LAYOUT", 1, 1, [](Arguments a) -> Value { return IntTuple(domain(a[0]).cosize()); }},
      {"rank", "LAYOUT", 1, 1, [](Arguments a) -> Value { return IntTuple(domain(a[0]).rank()); }},
      {"depth", "LAYOUT", 1, 1, [](Arguments a) -> Value { return IntTuple(domain(a[0]).depth()); }},
      {"shape", "LAYOUT", 1, 1, [](Arguments a) -> Value { return domain(a[0]).shape; }},
      {"stride", "LAYOUT", 1, 1, [](Arguments a) -> Value { return as_layout(a[0]).stride; }},
      {"make_layout", "SHAPE[, STRIDE] or LAYOUT...", 1, kMaxLayoutLeaves, assemble},
      {"column_major", "SHAPE", 1, 1, [](Arguments a) -> Value { return column_major(as_tuple(a[0])); }},
      {"row_major", "SHAPE", 1, 1, [](Arguments a) -> Value { return row_major(as_tuple(a[0])); }},
      {"get", "LAYOUT, MODE...", 2, kMaxLayoutDepth + 1, get_mode},
      {"group", "LAYOUT, BEGIN, END", 3, 3,
       [](Arguments a) {
         return with_domain(a[0], group(domain(a[0]), as_small_integer(a[1]), as_small_integer(a[2])));
       }},
      {"flatten", "LAYOUT", 1, 1, reshaping<flatten>},
      {"filter", "LAYOUT", 1, 1, reshaping<filter>},
      {"coalesce", "LAYOUT[, PROFILE]", 1, 2, coalesce_by_profile},
      {"slice", "COORDINATE, LAYOUT", 2, 2, slice_value},
      {"crd2idx", "COORDINATE, LAYOUT or COORDINATE, SHAPE, STRIDE", 2, 3, offset_of_coordinate},
      {"idx2crd", "INDEX, SHAPE", 2, 2, [](Arguments a) -> Value { return idx2crd(as_integer(a[0]), as_tuple(a[1])); }},
      {"composition", "LAYOUT, TILER or SWIZZLE, LAYOUT", 2, 2, compose},
      {"complement", "LAYOUT[, SPAN]", 1, 2, complement_in_span},
      {"right_inverse", "LAYOUT", 1, 1, [](Arguments a) -> Value { return right_inverse(as_layout(a[0])); }},
      {"left_inverse", "LAYOUT", 1, 1, [](Arguments a) -> Value { return left_inverse(as_layout(a[0])); }},
      {"logical_divide", "LAYOUT, TILER", 2, 2, tiling<logical_divide>},
      {"zipped_divide", "LAYOUT, TILER", 2, 2, tiling<zipped_divide>},
      {"tiled_divide", "LAYOUT, TILER", 2, 2, tiling<tiled_divide>},
      {"flat_divide", "LAYOUT, TILER", 2, 2, tiling<flat_divide>},
      {"logical_product", "LAYOUT, TILER", 2, 2, tiling<logical_product>},
      {"zipped_product", "LAYOUT, TILER", 2, 2, tiling<zipped_product>},
      {"tiled_product", "LAYOUT, TILER", 2, 2, tiling<tiled_product>},
      {"flat_product", "LAYOUT, TILER", 2, 2, tiling<flat_product>},
      {"blocked_product", "BLOCK, GRID", 2, 2, repeating<blocked_product>},
      {"raked_product", "BLOCK, GRID", 2, 2, repeating<raked_product>},
      {"tile_to_shape", "BLOCK, SHAPE", 2, 2,
       [](Arguments a) { return with_domain(a[0], tile_to_shape(domain(a[0]), as_tuple(a[1]))); }},
  };
  return kFunctions;
}

}  // namespace plumb::cli
