#!/bin/sh
# Usage: check-sums-overlap.sh cuobjdump OBJECT
# After its last barrier, FP4's stream must load four sums with no branch between them. One at a time costs it 3%.
[ -x "$1" ] || { echo "skipped: no cuobjdump; run make setup"; exit 77; }
PATH=$(dirname "$1"):$PATH # cuobjdump runs nvdisasm.
sass=$("$1" -sass -arch sm_90a "$2") || exit 1

printf '%s\n' "$sass" | awk '
  /Function :/ { on = $3 ~ /stream_weights.*Fp4Math/ }
  !on { next }
  / BAR\./ { most = 0 }
  / BAR\.| BRA / { run = 0 }
  / LDS\.64 / && ++run > most { most = run }
  END { print most + 0, "loads between branches"; exit most < 4 }'
