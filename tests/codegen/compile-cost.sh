#!/bin/bash
# Usage: compile-cost.sh nvcc ARGUMENTS...
# The compiler must finish in 8 s of CPU time, with no process above 1 GB of address space.
ulimit -v 1000000
export LC_ALL=C
exec 3>&2
TIMEFORMAT='%U %S'
# A busy machine only ever adds time, so the best of three tries counts.
for _ in 1 2 3; do
  cost=$({ time "$@" >&3 2>&3; } 2>&1) || exit 1
  awk '{ print $1 + $2 " s of CPU time"; exit $1 + $2 > 8 }' <<<"$cost" && exit 0
done

# The limit is meant for a machine that compiles cuda_bf16.h alone in 0.8 s. A slower one cannot judge a near miss.
echo '#include <cuda_bf16.h>' >yardstick.cu
yardstick=$({ time "$1" -cubin -arch=sm_90 yardstick.cu >&3 2>&3; } 2>&1) || exit 1
awk '{ slowness = ($3 + $4) / 0.8; print "this machine takes " slowness " times as long"
       exit ($1 + $2) / slowness > 8 ? 1 : 77 }' <<<"$cost $yardstick"
