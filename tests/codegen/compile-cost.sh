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
exit 1
