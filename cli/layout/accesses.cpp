#include "layout/accesses.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "plumb/layout/notation.hpp"

namespace plumb::cli {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBits = 32;

class Analysis {
 public:
  Analysis(const SwizzledLayout& tile, const Layout& thread_value, int element_bits)
      : tile_(tile),
        thread_value_(thread_value),
        element_bits_(element_bits),
        threads_(thread_value.rank() == 0 ? 1 : thread_value[0].size()),
        values_(thread_value.size() / threads_) {}

  [[nodiscard]] Accesses run(int max_vector) const {
    Accesses result;
    result.elements.resize(tile_.layout.size());
    for (std::int64_t i = 0; i < tile_.layout.size(); ++i) result.elements[i].bank = bank(word(tile_(i)));
    assign_owners(result);

    result.vector = static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min(max_vector, 128 / element_bits_))));
    while (!vectorises(result.vector)) result.vector /= 2;

    // The hardware serves 128 bytes at a time: a whole warp of 4-byte accesses, or a quarter of 16-byte ones.
    const int together = kBanks * kBankBits / std::max(result.vector * element_bits_, kBankBits);
    for (std::int64_t value = 0; value < values_; value += result.vector) {
      for (std::int64_t thread = 0; thread < threads_; thread += together) {
        mark_conflicts(thread, std::min(thread + together, threads_), value, result);
      }
    }
    return result;
  }

 private:
  [[nodiscard]] std::int64_t index(std::int64_t thread, std::int64_t value) const {
    return thread_value_(thread + value * threads_);
  }

  [[nodiscard]] std::int64_t word(std::int64_t offset) const {
    const int shift = std::countr_zero(static_cast<unsigned>(element_bits_)) - 5;
    return shift >= 0 ? offset << shift : offset >> -shift;
  }

  static int bank(std::int64_t word) { return static_cast<int>(word & (kBanks - 1)); }

  void assign_owners(Accesses& result) const {
    for (std::int64_t thread = threads_ - 1; thread >= 0; --thread) {
      for (std::int64_t value = values_ - 1; value >= 0; --value) {
        const std::int64_t i = index(thread, value);
        if (i < 0 || i >= tile_.layout.size()) {
          throw Error(PLUMB_INVALID_ARGUMENT, "the thread/value layout " + to_string(thread_value_) + " yields index " +
                                                  std::to_string(i) + ", outside a tile of " +
                                                  std::to_string(tile_.layout.size()) + " elements");
        }
        result.elements[i].thread = thread;
        result.elements[i].value = value;
      }
    }
  }

  [[nodiscard]] bool vectorises(int vector) const {
    if (values_ % vector != 0) return false;
    for (std::int64_t thread = 0; thread < threads_; ++thread) {
      for (std::int64_t value = 0; value < values_; ++value) {
        const std::int64_t first = tile_(index(thread, value - value % vector));
        if (first % vector != 0 || tile_(index(thread, value)) != first + value % vector) return false;
      }
    }
    return true;
  }

  /// Aligned accesses of one width cover the same banks or disjoint ones, so their first words tell all.
  void mark_conflicts(std::int64_t begin, std::int64_t end, std::int64_t value, Accesses& result) const {
    std::array<std::set<std::int64_t>, kBanks> wanted;
    for (std::int64_t thread = begin; thread < end; ++thread) {
      const std::int64_t first = word(tile_(index(thread, value)));
      wanted[bank(first)].insert(first);
    }
    for (std::int64_t thread = begin; thread < end; ++thread) {
      const int ways = static_cast<int>(wanted[bank(word(tile_(index(thread, value))))].size());
      result.worst_conflict = std::max(result.worst_conflict, ways);
      for (int i = 0; i < result.vector; ++i) {
        int& conflict = result.elements[index(thread, value + i)].conflict;
        conflict = std::max(conflict, ways);
      }
    }
  }

  SwizzledLayout tile_;
  Layout thread_value_;
  int element_bits_;
  std::int64_t threads_;
  std::int64_t values_;
};

}  // namespace

Accesses analyse_accesses(const SwizzledLayout& tile, const Layout& thread_value, int element_bits, int max_vector) {
  return Analysis(tile, thread_value, element_bits).run(max_vector);
}

}  // namespace plumb::cli
