// Refuses a call that points anywhere but into the memory of its own device, or of the host if it is for the CPU.
#pragma once

#include "problem/conversion.hpp"
#include "problem/problem.hpp"

namespace plumb::detail {

// The driver must be running.
void require_resident(const Problem& problem, void* stream);
void require_resident(const KeptProduct& call, void* stream);
void require_resident(const Conversion& conversion, void* stream);
void require_resident(const BothForms& both, void* stream);

/// Refuses a host list that lies in device memory, before anything reads it.
void require_readable_list(const Problem& problem);

}  // namespace plumb::detail
