#!/bin/sh
# Usage: safe-default.sh plumb-sim
# As sm_100, the tcgen05 kernels run only if they are asked for, and selftest tries them in a child process.
set -eu
unset PLUMB_ENABLE_SM100 PLUMB_FORCE_PORTABLE
expect() {
  echo "$1" | tr -d '\n' | grep -Eq "$2" && return
  printf '%s\nFAILED: that lacks: %s\n' "$1" "$2" >&2
  exit 1
}

product="gemm --m 768 --n 768 --k 256"
off=$("$1" $product)
expect "$off" 'kernel +portable.*why +.*are off: run `plumb selftest`.*PLUMB_ENABLE_SM100=1'
on=$(PLUMB_ENABLE_SM100=1 "$1" $product)
expect "$on" 'kernel +tcgen05.*why +the lowest estimate.*within rounding'
forced=$(PLUMB_ENABLE_SM100=1 PLUMB_FORCE_PORTABLE=1 "$1" $product)
expect "$forced" 'kernel +portable.*why +the lowest estimate'

# The variable reaches only the child, which is stopped.
status=0
stopped=$(PLUMB_ENABLE_SM100=1 "$1" selftest --time-limit 0.001) || status=$?
expect "status $status" 'status 1'
expect "$stopped" 'FAILED.*stopped after 0.001 s.*Without it.* 0 failed.*Leave PLUMB_ENABLE_SM100 unset'
expect "$(echo "$stopped" | grep -c '^ok.*tcgen05')" '^0$'

report=$("$1" selftest --json)
expect "$report" '^\{.*"capability": "10.0".*"sm100": \{ *"ok": true, *"speedup": null, *"enable": false.*"tcgen05-grouped '
