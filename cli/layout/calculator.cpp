#include "layout/calculator.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "layout/accesses.hpp"
#include "layout/expression.hpp"
#include "layout/render.hpp"

namespace plumb::cli {
namespace {

void require_at_most(const Layout& layout, std::int64_t limit, std::string_view purpose) {
  if (layout.size() <= limit) return;
  throw Error(PLUMB_INVALID_ARGUMENT, fmt::format("{} has {} elements, over the limit of {} for {}", describe(layout),
                                                  layout.size(), limit, purpose));
}

Layout thread_value_layout(const LayoutRequest& request, const Layout& tile) {
  if (!request.thread_value) return column_major(tile.shape);
  const SwizzledLayout given = as_drawable(evaluate(*request.thread_value));
  if (given.swizzle.bits != 0 || given.origin != 0) {
    throw Error(PLUMB_INVALID_ARGUMENT, "--tv takes a layout with no swizzle or offset");
  }
  require_at_most(given.layout, kMaxListedOffsets, "--tv");
  return given.layout;
}

void write_file(const std::string& path, const std::string& contents) {
  std::ofstream file(path);
  file << contents;
  file.close();
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot write '" + path + '\'');
}

std::string summary(const Value& value) {
  std::string text = describe(value) + '\n';
  if (std::holds_alternative<IntTuple>(value) || std::holds_alternative<Tiler>(value)) return text;
  const SwizzledLayout tile = as_drawable(value);
  if (tile.layout.size() <= kMaxDrawnElements) return text + render_grid(tile);
  return text + fmt::format("(no grid: {} elements are over the limit of {})\n", tile.layout.size(), kMaxDrawnElements);
}

std::string answer(const LayoutRequest& request) {
  const Value value = evaluate(request.expression);
  if (request.offsets_only) require_at_most(as_drawable(value).layout, kMaxListedOffsets, "--offsets");
  std::string conflicts;
  if (request.svg_path || request.banks || request.thread_value) {
    const SwizzledLayout tile = as_drawable(value);
    require_at_most(tile.layout, kMaxDrawnElements, "--svg and --banks");
    const Accesses accesses =
        analyse_accesses(tile, thread_value_layout(request, tile.layout), request.element_bits, request.max_vector);
    conflicts = render_conflicts(accesses, request.element_bits) + '\n';
    if (request.svg_path)
      write_file(*request.svg_path, render_svg(tile, accesses, describe(value), request.element_bits));
  }
  return request.offsets_only ? render_offsets(as_drawable(value)) : summary(value) + conflicts;
}

}  // namespace

int run_calculator(const LayoutRequest& request, std::ostream& out, std::ostream& errors) {
  const auto report = [&](const std::exception& error, int status) {
    errors << "plumb layout: " << error.what() << '\n';
    return status;
  };
  try {
    out << answer(request);
    return 0;
  } catch (const ExpressionError& error) {
    return report(error, error.malformed() ? 2 : 1);
  } catch (const Error& error) {
    return report(error, 2);
  } catch (const std::system_error& error) {
    return report(error, 1);
  }
}

std::string calculator_reference() {
  std::string text =
      "Notation:\n"
      "  (4,(2,3)):(1,(4,8))             a layout; _4 is 4, and white space is free\n"
      "  [4:1, 2:1] or (4,2)             a tiler, which applies mode by mode\n"
      "  Sw<3,3,3> o (8,64):(64,1)       a swizzled layout\n"
      "  (_,2)                           a coordinate; _ keeps a mode\n\nFunctions:\n";
  for (const Function& function : layout_functions()) {
    text += fmt::format("  {}({})\n", function.name, function.parameters);
  }
  return text + fmt::format(
                    "\nLimits:\n"
                    "  a layout: {} extents, {} levels of nesting, sizes and offsets up to 2^60\n"
                    "  an expression: {} characters, {} levels of nesting\n"
                    "  elements: {} for the grid, --svg and --banks; {} for --offsets and --tv\n\n"
                    "Exit status: 0; 1 if a function has no answer or FILE cannot be written; 2 for bad syntax\n"
                    "or input past a limit.",
                    kMaxLayoutLeaves, kMaxLayoutDepth, kMaxExpressionLength, kMaxExpressionDepth, kMaxDrawnElements,
                    kMaxListedOffsets);
}

}  // namespace plumb::cli
