// What a rule is given: one kernel, what is known of it, and where its findings go.
#pragma once

#include <memory>
#include <typeindex>

#include "analysis/alignment/prover.hpp"
#include "rules/common/describe.hpp"
#include "rules/common/kernel_findings.hpp"
#include "rules/rules.hpp"

namespace plumb::check {

// From best to worst.
enum class Verdict : uint8_t { kNoSite, kProved, kContract, kUndecided, kFault };

// By function and access. One that several calls or kernels reach is one site, with the worst of their verdicts.
using Verdicts = std::vector<std::vector<Verdict>>;

class KernelCheck {
 public:
  KernelCheck(const Values& values, const Settings& settings, bool launched_with_pdl, Verdicts& verdicts)
      : kernel(values.kernel),
        values(values),
        settings(settings),
        launched_with_pdl(launched_with_pdl),
        verdicts(verdicts),
        prover(values),
        words(kernel, prover.forms()) {}

  // An analysis that several rules use. The first to ask for it runs it.
  template <class Analysis>
  Analysis& shared() {
    std::shared_ptr<void>& analysis = analyses_[typeid(Analysis)];
    if (!analysis) analysis = std::make_shared<Analysis>(*this);
    return *static_cast<Analysis*>(analysis.get());
  }

  const Kernel& kernel;
  const Values& values;
  const Settings& settings;
  const bool launched_with_pdl;
  Verdicts& verdicts;
  Prover prover;
  Describer words;
  KernelFindings findings;

 private:
  std::map<std::type_index, std::shared_ptr<void>> analyses_;
};

}  // namespace plumb::check
