// Tells standard error how far a long run has come.
#pragma once

#include <atomic>
#include <thread>

namespace plumb::check {

// On a terminal it redraws one line, and clears it at the end. Elsewhere it adds a line now and then.
class Progress {
 public:
  Progress();

  std::atomic<size_t> done = 0, total = 0;  // PTX files and cubins; no total while they are still being found

 private:
  void show(const std::stop_token& stop) const;

  std::jthread thread_;
};

}  // namespace plumb::check
