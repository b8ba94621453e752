#include <fmt/core.h>

#include "analysis/offsets/wraps.hpp"
#include "rules/catalogue.hpp"
#include "rules/common/reach.hpp"

namespace plumb::check {
namespace {

constexpr int kAccessesTried = 4;  // for each offset; unrolling makes many

bool is_global(const KernelCheck& check, const Event& event) {
  if (!event.access || !check.values.reachable(event) || event.access->use > Use::kCopyDestination) return false;
  return event.access->space == Space::kGlobal ||
         (event.access->space == Space::kGeneric && !check.words.origins().of(event).private_memory);
}

// A sum of indices is not worth a contract, nor is the low word of a pointer.
bool is_worth_stating(KernelCheck& check, const Widening& widening) {
  const Graph& graph = check.kernel.graph;
  const Linear form = check.prover.forms().of(widening.value);
  const auto is_product = [&](Term term) {
    return graph[term.atom].op == Op::kMul || (term.factor > 1 && term.factor < INT32_MAX);
  };
  const Op op = graph[widening.value].op;
  const bool low_word =
      !widening.certain && (op != Op::kMul && (op != Op::kAdd || graph[widening.value].points_to != kNoPointer));
  return !low_word && std::ranges::any_of(form.terms(), is_product);
}

Finding start(const KernelCheck& check, const Event& event, Severity severity) {
  Finding finding = check.words.finding(kOffsetOverflow, severity, *event.instruction, event.block);
  finding.origins = check.words.fields(check.words.origins().of(event.a).bases);
  return finding;
}

void report(KernelCheck& check, const Event& event, const Widening& widening, const Wrap& wrap,
            const std::array<uint32_t, 3>& block_size) {
  Finding finding = start(check, event, Severity::kError);
  finding.message = fmt::format("the offset of this {} wraps in 32 bits", Describer::access(*event.access));
  Finding* first = check.findings.add(std::move(finding));
  if (!first) return;
  const auto index = [](const std::array<uint32_t, 3>& i) {
    return i[1] || i[2] ? fmt::format("({}, {}, {})", i[0], i[1], i[2]) : std::to_string(i[0]);
  };
  std::string trips;
  for (const uint32_t trip : wrap.point.trips) trips += trip ? fmt::format(", on trip {} of a loop", trip) : "";
  const int64_t wrapped = widening.is_signed ? int64_t{static_cast<int32_t>(wrap.bits)} : int64_t{wrap.bits};
  first->notes.push_back("offset = " + check.words.expression(widening.value));
  first->notes.push_back(fmt::format("witness: thread {} of block {}{}, in blocks of {} threads, gets {} for {}",
                                     index(wrap.point.thread), index(wrap.point.block), trips,
                                     block_size[0] * block_size[1] * block_size[2], wrapped, wrap.exact));
  first->fix = "widen a factor to 64 bits before the product";
  first->witness = {wrap.point.thread, wrap.point.block, wrap.bits};
  first->reach = check.shared<Reaches>().of(event);
}

void check(KernelCheck& kernel) {
  const Launch& launch = kernel.kernel.launch;
  const bool has_facts = !launch.described.empty() || !launch.limits.empty() || launch.grid[0];
  if (!kernel.kernel.function.kernel || (!has_facts && !kernel.settings.contracts)) return;
  Wraps wraps(kernel.values);
  std::unordered_map<NodeId, int> tries;
  for (const Event& event : kernel.kernel.events) {
    if (!is_global(kernel, event)) continue;
    for (const Widening& widening : find_widenings(kernel.values, event)) {
      const int tried = tries[widening.value]++;
      if (const std::optional<Wrap> wrap =
              has_facts && tried < kAccessesTried ? wraps.find(event, widening) : std::nullopt) {
        report(kernel, event, widening, *wrap, wraps.block_size);
      } else if (kernel.settings.contracts && tried == 0 && is_worth_stating(kernel, widening)) {
        Finding finding = start(kernel, event, Severity::kContract);
        finding.message =
            fmt::format("{} must stay below 2^{}", kernel.words.expression(widening.value), widening.limit_bits());
        kernel.findings.add(std::move(finding));
      }
    }
  }
}

}  // namespace

const Rule kOffsetOverflow{
    "offset-overflow", Severity::kError, "An offset into global memory wraps in 32 bits before it is widened.",
    R"(A product of two ints is an int, even when it is added to a pointer. Past 2^31, or 2^32 if it is unsigned, it wraps,
and the kernel reads or writes the wrong place, often in silence.

    const float* first = table + row * cols;  // wraps from row 239,675 on, if cols is 8960

Widen a factor before the product: static_cast<int64_t>(row) * cols. Nearly every kernel has such a product, so it is
a contract (see --contracts). It is an error if the facts, such as arg2=262144, arg2<=262144 or grid.x=262144, and the
guards on the way let it wrap.)",
    check};

}  // namespace plumb::check
