#pragma once

#include "kernels/gate.hpp"
#include "kernels/instance.hpp"
#include "plan/fp4_stream.hpp"

namespace plumb::detail::stream {

struct Params {
  Pending<Operands> operands;
  Shape shape;
  Tuning tuning;
  bool release_early;
  GateParams gate;  ///< Last, so that what every product reads lies close together.
};

Entry<Params> multiply_entry(const Tuning& tuning);

/// Adds the splits of K in order and finishes them. A thread takes four columns at a time.
Entry<Params> add_splits_entry(bool gated);

}  // namespace plumb::detail::stream
