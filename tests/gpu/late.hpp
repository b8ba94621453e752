// The LATE rig: the product is launched behind a kernel that has released it and is still at work.
#pragma once

#include "rig/trial.hpp"

namespace plumb::rig {

/// A kernel's first launch loads it, which takes long enough to hide a race.
inline void warm_up(const Trial& trial) {
  trial.prepare();
  trial.launch();
}

inline std::string faults_behind_late_writer(const Trial& trial, Input input) {
  warm_up(trial);
  trial.prepare_with_late(input);
  trial.launch();
  return trial.faults();
}

inline std::string faults_behind_late_reader(const Trial& trial, bool of_workspace) {
  warm_up(trial);
  trial.prepare_with_late_reader(of_workspace);
  trial.launch();
  return trial.faults();
}

}  // namespace plumb::rig
