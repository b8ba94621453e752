#include "layout/render.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace plumb::cli {
namespace {

struct Grid {
  explicit Grid(const SwizzledLayout& tile)
      : rows(tile.layout.rank() > 1 ? tile.layout[0].size() : 1), columns(tile.layout.size() / rows) {
    digits = std::to_string(columns - 1).size();
    for (std::int64_t i = 0; i < rows * columns; ++i) digits = std::max(digits, std::to_string(tile(i)).size());
  }

  std::int64_t rows;
  std::int64_t columns;
  std::size_t digits;
};

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    escaped += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return escaped;
}

constexpr std::array<std::string_view, 8> kColours = {"#aecbfa", "#b7e1b0", "#fff1a6", "#fbc7a4",
                                                      "#d7bdf2", "#a5e5e0", "#f9c6dc", "#d9d2bd"};

struct Cell {
  std::string_view fill;
  std::string upper;
  std::string lower;
  bool conflicted = false;
};

class Drawing {
 public:
  explicit Drawing(const Grid& grid)
      : grid_(grid), cell_width_(std::max<std::int64_t>(64, 8 * static_cast<std::int64_t>(grid.digits) + 12)) {}

  void caption(std::string_view text) {
    height_ += 26;
    width_ = std::max(width_, kMargin + 9 * static_cast<std::int64_t>(text.size()));
    body_ += fmt::format("<text x='{}' y='{}' font-size='14' text-anchor='start'>{}</text>\n", kMargin, height_,
                         escape_xml(text));
  }

  template <class CellAt>
  void panel(CellAt cell_at) {
    height_ += 26;
    for (std::int64_t column = 0; column < grid_.columns; ++column) label(centre(column), height_ - 5, column);
    for (std::int64_t row = 0; row < grid_.rows; ++row, height_ += kCellHeight) {
      label(kMargin / 2, height_ + 20, row);
      for (std::int64_t column = 0; column < grid_.columns; ++column) draw(column, cell_at(row + column * grid_.rows));
    }
    width_ = std::max(width_, kMargin + grid_.columns * cell_width_);
  }

  [[nodiscard]] std::string finish() const {
    return fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' font-size='11' "
        "font-family='monospace' text-anchor='middle'>\n<rect width='{0}' height='{1}' fill='white'/>\n{2}</svg>\n",
        width_ + kMargin / 2, height_ + kMargin / 2, body_);
  }

 private:
  static constexpr std::int64_t kMargin = 44;
  static constexpr std::int64_t kCellHeight = 32;

  [[nodiscard]] std::int64_t centre(std::int64_t column) const {
    return kMargin + column * cell_width_ + cell_width_ / 2;
  }

  template <class Text>
  void label(std::int64_t x, std::int64_t y, const Text& text) {
    body_ += fmt::format("<text x='{}' y='{}'>{}</text>", x, y, text);
  }

  void draw(std::int64_t column, const Cell& cell) {
    body_ += fmt::format("<rect x='{}' y='{}' width='{}' height='{}' fill='{}'{}/>", kMargin + column * cell_width_ + 1,
                         height_ + 1, cell_width_ - 2, kCellHeight - 2, cell.fill,
                         cell.conflicted ? " class='conflict' stroke='#c00000' stroke-width='2'" : "");
    label(centre(column), height_ + 14, cell.upper);
    label(centre(column), height_ + 26, cell.lower);
    body_ += '\n';
  }

  Grid grid_;
  std::int64_t cell_width_;
  std::int64_t width_ = 0;
  std::int64_t height_ = 0;
  std::string body_;
};

}  // namespace

std::string render_offsets(const SwizzledLayout& tile) {
  std::string line = std::to_string(tile(std::int64_t{0}));
  for (std::int64_t i = 1, size = tile.layout.size(); i < size; ++i) line += ' ' + std::to_string(tile(i));
  return line + '\n';
}

std::string render_grid(const SwizzledLayout& tile) {
  const Grid grid(tile);
  const std::size_t margin = std::to_string(grid.rows - 1).size();
  std::string text(margin + 2, ' ');
  for (std::int64_t column = 0; column < grid.columns; ++column) text += fmt::format(" {:>{}}", column, grid.digits);
  text += fmt::format("\n{:>{}}{}\n", '+', margin + 2, std::string(grid.columns * (grid.digits + 1), '-'));
  for (std::int64_t row = 0; row < grid.rows; ++row) {
    text += fmt::format("{:>{}} |", row, margin);
    for (std::int64_t column = 0; column < grid.columns; ++column) {
      text += fmt::format(" {:>{}}", tile(row + column * grid.rows), grid.digits);
    }
    text += '\n';
  }
  return text;
}

std::string render_conflicts(const Accesses& accesses, int element_bits) {
  const std::string verdict = accesses.worst_conflict == 1
                                  ? "no bank conflicts"
                                  : fmt::format("{}-way bank conflicts", accesses.worst_conflict);
  return fmt::format("Shared memory, accesses of {} x {} bits: {}", accesses.vector, element_bits, verdict);
}

std::string render_svg(const SwizzledLayout& tile, const Accesses& accesses, std::string_view title, int element_bits) {
  Drawing drawing{Grid(tile)};
  drawing.caption(title);
  drawing.caption("Offsets, coloured by thread (T), with each thread's values (V)");
  drawing.panel([&](std::int64_t i) -> Cell {
    const Accesses::Element& element = accesses.elements[i];
    if (element.thread < 0) return {"#f2f2f2", std::to_string(tile(i)), ""};
    return {kColours[element.thread % kColours.size()], std::to_string(tile(i)),
            fmt::format("T{} V{}", element.thread, element.value)};
  });
  drawing.caption(render_conflicts(accesses, element_bits));
  const int banks_per_access = std::clamp(accesses.vector * element_bits / 32, 1, 4);
  drawing.panel([&](std::int64_t i) -> Cell {
    const Accesses::Element& element = accesses.elements[i];
    const bool conflicted = element.conflict > 1;
    return {kColours[element.bank / banks_per_access % kColours.size()], fmt::format("bank {}", element.bank),
            conflicted ? fmt::format("{}-way", element.conflict) : "", conflicted};
  });
  return drawing.finish();
}

}  // namespace plumb::cli
