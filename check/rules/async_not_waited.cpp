#include "rules/catalogue.hpp"
#include "rules/common/block_hazards.hpp"

namespace plumb::check {
namespace {

HazardWords describe(const HazardSides& sides) {
  const bool bulk = sides.other.access->bulk;
  return {bulk ? "shared memory is written while a bulk store may still read it"
               : "shared memory is used while a cp.async may be writing it",
          sides.thread + " gets here without knowing that " + sides.other_instruction + " in " + sides.other_thread +
              " has ended, or has yet to begin",
          std::string("commit the copy, wait for its group with ") +
              (bulk ? "cp.async.bulk.wait_group.read" : "cp.async.wait_group") +
              ", and then pass a barrier; before the next copy, pass another"};
}

void check(KernelCheck& kernel) { report_hazards(kernel, kAsyncNotWaited, Hazard::kInFlight, describe); }

}  // namespace

const Rule kAsyncNotWaited{
    "async-not-waited", Severity::kError, "Shared memory is used while an asynchronous copy is in flight.",
    R"(A cp.async writes shared memory, and a bulk or tensor store reads it, until its group has been waited for. Only
the thread that committed the group can wait for it, and wait_group N leaves the newest N in flight. Other threads
learn of the end through a barrier that comes after that wait.

    if (threadIdx.x == 0) { bulk_store(out, tile); commit_group(); wait_group_read<0>(); }
    tile[threadIdx.x] = next;  // only thread 0 knows that the tile has been read

Wait for the group, pass a barrier, and only then touch the buffer. A thread may read its own copy with no barrier.)",
    check};

}  // namespace plumb::check
