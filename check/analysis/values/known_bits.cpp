#include "analysis/values/known_bits.hpp"

#include <utility>

namespace plumb::check {
namespace {

int64_t to_signed(uint64_t value, int width) { return static_cast<int64_t>(value << (64 - width)) >> (64 - width); }

KnownBits sign_extend(KnownBits a, int width) {
  return {static_cast<uint64_t>(to_signed(a.zero, width)), static_cast<uint64_t>(to_signed(a.one, width))};
}

// The carries of the largest and the smallest sum bound every other sum's.
KnownBits add(KnownBits a, KnownBits b, bool carry) {
  const uint64_t largest = a.maximum() + b.maximum() + carry, smallest = a.one + b.one + carry;
  const uint64_t carries_known = ~(largest ^ a.zero ^ b.zero) | (smallest ^ a.one ^ b.one);
  const uint64_t known = (a.zero | a.one) & (b.zero | b.one) & carries_known;
  return {~smallest & known, smallest & known};
}

KnownBits multiply(KnownBits a, KnownBits b) {
  const int bits = std::min(a.trailing_known() + b.trailing_zeros(), b.trailing_known() + a.trailing_zeros());
  KnownBits product = KnownBits::congruent(64, bits, a.one * b.one);
  if (uint64_t limit = 0; !__builtin_mul_overflow(a.maximum(), b.maximum(), &limit)) {
    product.zero |= KnownBits::at_most(limit).zero;
  }
  return product;
}

KnownBits shift(Op op, int width, KnownBits a, KnownBits amount) {
  const int least = static_cast<int>(std::min<uint64_t>(amount.one, 64));
  if (op == Op::kShiftRightSigned) {
    if (!amount.is_constant()) return a.zero >> (width - 1) & 1 ? KnownBits::at_most(a.maximum()) : KnownBits{};
    const int by = std::min(least, 63);
    return {static_cast<uint64_t>(to_signed(a.zero, width) >> by),
            static_cast<uint64_t>(to_signed(a.one, width) >> by)};
  }
  if (least == 64) return KnownBits::constant(0);
  if (op == Op::kShiftLeft) {
    if (!amount.is_constant()) return KnownBits::congruent(64, a.trailing_zeros() + least, 0);
    return {a.zero << least | low_mask(least), a.one << least};
  }
  if (!amount.is_constant()) return KnownBits::at_most(a.maximum() >> least);
  return {~(a.maximum() >> least), a.one >> least};
}

KnownBits less(KnownBits a, KnownBits b) {
  if (a.maximum() < b.one) return KnownBits::constant(1);
  return a.one >= b.maximum() ? KnownBits::constant(0) : KnownBits{};
}

// Flipping the sign bit turns signed order into unsigned order.
KnownBits flip_sign(KnownBits a, int width) {
  const uint64_t sign = uint64_t{1} << (width - 1);
  return {(a.zero & ~sign) | (a.one & sign), (a.one & ~sign) | (a.zero & sign)};
}

// x % y differs from x by a multiple of y.
KnownBits remainder(KnownBits a, KnownBits b) {
  if (b.one == 0) return {};
  return KnownBits::congruent(64, std::min(a.trailing_known(), b.trailing_zeros()), a.one);
}

KnownBits unmasked(Op op, int width, int from, KnownBits a, KnownBits b, KnownBits c) {
  switch (op) {
    case Op::kAdd:
      return add(a, b, false);
    case Op::kSub:
      return add(a, {b.one, b.zero}, true);
    case Op::kMul:
      return multiply(a, b);
    case Op::kDivUnsigned:
      return b.one ? KnownBits::at_most(a.maximum() / b.one) : KnownBits{};
    case Op::kRemUnsigned: {
      KnownBits result = remainder(a, b);
      if (b.one) result.zero |= KnownBits::at_most(std::min(a.maximum(), b.maximum() - 1)).zero;
      return result;
    }
    case Op::kRemSigned:
      return remainder(a, b);
    case Op::kAnd:
      return {a.zero | b.zero, a.one & b.one};
    case Op::kOr:
      return {a.zero & b.zero, a.one | b.one};
    case Op::kXor:
      return {(a.zero & b.zero) | (a.one & b.one), (a.zero & b.one) | (a.one & b.zero)};
    case Op::kShiftLeft:
    case Op::kShiftRight:
    case Op::kShiftRightSigned:
      return shift(op, width, a, b);
    case Op::kEqual:
      return (a.zero & b.one) | (a.one & b.zero) ? KnownBits::constant(0) : KnownBits{};
    case Op::kLessUnsigned:
      return less(a, b);
    case Op::kLessSigned:
      return less(flip_sign(a, from), flip_sign(b, from));
    case Op::kPack:
      return {~(a.maximum() | b.maximum() << width / 2), a.one | b.one << width / 2};
    case Op::kSelect:
      return !a.is_constant() ? b.join(c) : a.one ? b : c;
    case Op::kResize:
      return a;
    case Op::kSignExtend:
      return sign_extend(a, from);
    default:
      return {};
  }
}

std::optional<uint64_t> divide(Op op, int width, uint64_t a, uint64_t b) {
  if (b == 0) return std::nullopt;
  if (op == Op::kDivUnsigned) return a / b;
  if (op == Op::kRemUnsigned) return a % b;
  const int64_t dividend = to_signed(a, width), divisor = to_signed(b, width);
  if (divisor == -1) return op == Op::kDivSigned ? -a : 0;
  return op == Op::kDivSigned ? dividend / divisor : dividend % divisor;
}

std::optional<uint64_t> unmasked(Op op, int width, int from, uint64_t a, uint64_t b, uint64_t c) {
  switch (op) {
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kMulHighUnsigned:
      return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> width);
    case Op::kAnd:
      return a & b;
    case Op::kOr:
      return a | b;
    case Op::kXor:
      return a ^ b;
    case Op::kShiftLeft:
      return b < 64 ? a << b : 0;
    case Op::kShiftRight:
      return b < 64 ? a >> b : 0;
    case Op::kShiftRightSigned:
      return to_signed(a, width) >> std::min<uint64_t>(b, 63);
    case Op::kEqual:
      return a == b;
    case Op::kLessUnsigned:
      return a < b;
    case Op::kLessSigned:
      return to_signed(a, from) < to_signed(b, from);
    case Op::kPack:
      return a | b << width / 2;
    case Op::kSelect:
      return a ? b : c;
    case Op::kResize:
      return a;
    case Op::kSignExtend:
      return to_signed(a, from);
    default:
      return divide(op, width, a, b);
  }
}

// With the operation fixed, the loop holds no switch.
template <Op kOp>
[[gnu::flatten]] void transfer_column(int width, int from, Column a, Column b, Column c, std::span<KnownBits> results) {
  const size_t a_step = a.size() > 1, b_step = b.size() > 1, c_step = c.size() > 1;
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = transfer(kOp, width, from, a[i * a_step], b[i * b_step], c[i * c_step]);
}

template <Op kOp>
[[gnu::flatten]] uint32_t fold_column(int width, int from, Numbers a, Numbers b, Numbers c,
                                      std::span<uint64_t> results) {
  const size_t a_step = a.size() > 1, b_step = b.size() > 1, c_step = c.size() > 1;
  uint32_t valued = UINT32_MAX;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::optional<uint64_t> result = fold(kOp, width, from, a[i * a_step], b[i * b_step], c[i * c_step]);
    results[i] = result.value_or(0);
    if (!result) valued &= ~(1U << i);
  }
  return valued;
}

template <size_t... kOps>
constexpr auto column_functions(std::index_sequence<kOps...>) {
  return std::array{std::pair{&transfer_column<static_cast<Op>(kOps)>, &fold_column<static_cast<Op>(kOps)>}...};
}

constexpr auto kColumnFunctions =
    column_functions(std::make_index_sequence<static_cast<size_t>(Op::kSignExtend) + 1>{});

}  // namespace

[[gnu::flatten]] std::optional<uint64_t> fold(Op op, int width, int from, uint64_t a, uint64_t b, uint64_t c) {
  const auto value = unmasked(op, width, from, a, b, c);
  if (!value) return std::nullopt;
  return *value & low_mask(width);
}

[[gnu::flatten]] KnownBits transfer(Op op, int width, int from, KnownBits a, KnownBits b, KnownBits c) {
  if (a.is_constant() && b.is_constant() && c.is_constant()) {
    const auto value = fold(op, width, from, a.one, b.one, c.one);
    return value ? KnownBits::constant(*value) : KnownBits::unknown(width);
  }
  const KnownBits result = unmasked(op, width, from, a, b, c);
  return {result.zero | ~low_mask(width), result.one & low_mask(width)};
}

void transfer_each(Op op, int width, int from, Column a, Column b, Column c, std::span<KnownBits> results) {
  kColumnFunctions[static_cast<size_t>(op)].first(width, from, a, b, c, results);
}

uint32_t fold_each(Op op, int width, int from, Numbers a, Numbers b, Numbers c, std::span<uint64_t> results) {
  return kColumnFunctions[static_cast<size_t>(op)].second(width, from, a, b, c, results);
}

}  // namespace plumb::check
