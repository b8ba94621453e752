// value   = term [':' term] | swizzle ['o' [origin 'o'] value]
// term    = integer | '(' values ')' | '[' values ']' | name '(' values ')'
#include "layout/expression.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <vector>

#include "plumb/layout/notation.hpp"

namespace plumb::cli {
namespace {

std::string locate(std::string_view text, std::size_t position, const std::string& reason) {
  constexpr std::size_t kContext = 60;
  const std::string_view before = text.substr(0, position);
  const std::size_t line_start = before.rfind('\n') + 1;
  const std::size_t shown_start = std::max(line_start, position - std::min(position, kContext));
  const std::size_t shown_end = std::min({text.find('\n', position), position + kContext, text.size()});
  std::string shown(text.substr(shown_start, shown_end - shown_start));
  for (char& c : shown) {
    if (c < ' ' || c > '~') c = c == '\t' || c == '\r' ? ' ' : '?';
  }
  const std::string line = line_start == 0 ? "" : "line " + std::to_string(std::ranges::count(before, '\n') + 1) + ", ";
  return line + "column " + std::to_string(position - line_start + 1) + ": " + reason + "\n  " + shown + "\n  " +
         std::string(position - shown_start, ' ') + '^';
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), reader_(text.data(), text.size()) {}

  Value parse() {
    const Value result = value(0);
    if (!reader_.done()) fail(reader_.position(), "unexpected text after the expression");
    return result;
  }

 private:
  [[noreturn]] void fail(std::size_t position, const std::string& reason) const {
    throw ExpressionError(locate(text_, position, reason), true);
  }

  /// Runs `step`, and blames a refusal on the text at `position`.
  template <class Step>
  auto blame(std::size_t position, Step step) const {
    try {
      return step();
    } catch (const Error& error) {
      fail(position, error.what());
    }
  }

  void expect(char wanted) {
    if (!reader_.accept(wanted)) fail(reader_.position(), std::string("expected '") + wanted + '\'');
  }

  std::int64_t integer() {
    return blame(reader_.position(), [&] { return reader_.integer(); });
  }

  std::string_view word() {
    const std::size_t start = reader_.position();
    std::size_t end = start;
    while (end < text_.size() && (std::isalnum(static_cast<unsigned char>(text_[end])) != 0 || text_[end] == '_'))
      ++end;
    reader_.skip(end - start);
    return text_.substr(start, end - start);
  }

  bool at_letter() { return std::isalpha(static_cast<unsigned char>(reader_.peek())) != 0; }

  Value value(int depth) {
    const std::size_t start = reader_.position();
    if (depth == kMaxExpressionDepth) {
      fail(start, "the nesting is over the limit of " + std::to_string(kMaxExpressionDepth) + " levels");
    }
    const Value first = term(depth);
    if (!reader_.accept(':')) return first;
    const std::size_t stride_start = reader_.position();
    const Value second = term(depth);
    const auto* shape = std::get_if<IntTuple>(&first);
    const auto* stride = std::get_if<IntTuple>(&second);
    if (shape == nullptr) fail(start, "expected a shape before ':'");
    if (stride == nullptr) fail(stride_start, "expected a stride after ':'");
    blame(start, [&] { return size(*shape); });
    return blame(stride_start, [&] { return Layout(*shape, *stride); });
  }

  Value term(int depth) {
    const std::size_t start = reader_.position();
    if (reader_.accept('(')) return collect(start, values(')', depth), false);
    if (reader_.accept('[')) return collect(start, values(']', depth), true);
    if (!at_letter()) return IntTuple(integer());
    const std::string_view name = word();
    if (name == "Sw" || name == "Swizzle" || name == "S") return swizzled(start, depth);
    return call(start, name, depth);
  }

  std::vector<Value> values(char closer, int depth) {
    std::vector<Value> items;
    while (!reader_.accept(closer)) {
      if (items.size() == kMaxLayoutLeaves) fail(reader_.position(), "a list is over the limit of 32 items");
      items.push_back(value(depth + 1));
      if (reader_.peek() != closer && !reader_.accept(',')) {
        fail(reader_.position(), std::string("expected ',' or '") + closer + '\'');
      }
    }
    return items;
  }

  /// CuTe prints a tiler as a tuple of layouts, so round brackets make one too.
  [[nodiscard]] Value collect(std::size_t start, const std::vector<Value>& items, bool square) const {
    if (square && items.empty()) fail(start, "a tiler needs at least one mode");
    return blame(start, [&]() -> Value {
      if (!square && std::ranges::all_of(items, [](const Value& v) { return std::holds_alternative<IntTuple>(v); })) {
        IntTuple tuple;
        for (const Value& item : items) tuple.append(std::get<IntTuple>(item));
        return tuple;
      }
      Tiler tiler;
      for (const Value& item : items) tiler.append(as_tiler(item));
      return tiler;
    });
  }

  Value call(std::size_t start, std::string_view name, int depth) {
    const auto function = std::ranges::find(layout_functions(), name, &Function::name);
    if (function == layout_functions().end()) {
      fail(start, "unknown function '" + std::string(name.substr(0, 40)) + "'; `plumb layout --help` lists them");
    }
    expect('(');
    const std::vector<Value> arguments = values(')', depth);
    if (arguments.size() < function->min_arguments || arguments.size() > function->max_arguments) {
      fail(start, std::string(name) + " takes (" + std::string(function->parameters) + ')');
    }
    try {
      return function->apply(arguments);
    } catch (const Error& error) {
      std::string shown;
      for (const Value& argument : arguments) shown += (shown.empty() ? "" : ", ") + describe(argument);
      throw ExpressionError(locate(text_, start, std::string(name) + '(' + shown + "): " + error.what()), false);
    }
  }

  int swizzle_field(char terminator) {
    const std::int64_t field = std::clamp<std::int64_t>(integer(), -64, 64);
    expect(terminator);
    return static_cast<int>(field);
  }

  Value swizzled(std::size_t start, int depth) {
    const bool round = reader_.accept('(');
    if (!round) expect('<');
    Swizzle swizzle{swizzle_field(','), swizzle_field(','), swizzle_field(round ? ')' : '>')};
    blame(start, [&] { return composition(swizzle, Layout()); });
    if (!reader_.accept('o')) return swizzle;

    if (text_.substr(reader_.position()).starts_with("smem_ptr")) swizzle = on_elements(swizzle);
    std::size_t operand_start = reader_.position();
    Value operand = value(depth + 1);
    std::int64_t origin = 0;
    if (const auto* first = std::get_if<IntTuple>(&operand); first != nullptr && reader_.accept('o')) {
      if (!first->is_integer() || *first == kAll) fail(operand_start, "expected an integer offset");
      origin = first->leaf[0];
      operand_start = reader_.position();
      operand = value(depth + 1);
    }
    const auto* layout = std::get_if<Layout>(&operand);
    if (layout == nullptr) fail(operand_start, "expected a layout after 'o'");
    return SwizzledLayout{swizzle, *layout, origin};
  }

  /// After `smem_ptr[16b](unset) o`, the swizzle acts on byte addresses while the layout counts elements.
  Swizzle on_elements(Swizzle swizzle) {
    word();
    expect('[');
    const std::size_t start = reader_.position();
    const auto element_bits = static_cast<std::uint64_t>(integer());
    swizzle.base += 3 - std::countr_zero(element_bits);
    if (!std::has_single_bit(element_bits) || !swizzle.valid()) fail(start, "this swizzle would split an element");
    for (const char c : {'b', ']', '('}) expect(c);
    word();
    for (const char c : {')', 'o'}) expect(c);
    return swizzle;
  }

  std::string_view text_;
  detail::NotationReader reader_;
};

}  // namespace

Value evaluate(std::string_view expression) {
  if (expression.size() > kMaxExpressionLength) {
    throw ExpressionError("the expression is over the limit of " + std::to_string(kMaxExpressionLength) + " characters",
                          true);
  }
  return Parser(expression).parse();
}

}  // namespace plumb::cli
