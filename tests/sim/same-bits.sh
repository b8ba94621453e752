#!/bin/sh
# Usage: same-bits.sh plumb-gpu-bits plumb-sim-tests
# Runs the same instructions and products on the GPU and on a simulated one like it, and compares every bit.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

PLUMB_BITS=$folder/gpu "$1"
read -r gpu multiprocessors <"$folder/gpu"
PLUMB_BITS=$folder/simulator PLUMB_SIM_GPU=$gpu PLUMB_SIM_SMS=$multiprocessors "$2" --gtest_filter='Bits.*'
diff "$folder/gpu" "$folder/simulator"
echo "All $(wc -l <"$folder/gpu") lines of results are the same on $gpu and in the simulator."
