#!/bin/sh
# Usage: kernel-gate.sh nvcc ARGUMENTS...
# Runs the compiler, and fails if ptxas made a kernel slow. Two of these findings are mere info lines, which no flag
# turns into errors, and whose codes vary.
output=$("$@" -Xptxas=--warn-on-spills,--warn-on-local-memory-usage 2>&1)
status=$?
[ -z "$output" ] || printf '%s\n' "$output" >&2

refuse() {
  if printf '%s\n' "$output" | grep -Eq "$1"; then
    echo "error: a shipped kernel $2" >&2
    status=1
  fi
}
refuse 'Registers are spilled' 'spills registers'
refuse 'Local memory used' 'uses local memory'
refuse 'wgmma.* serialized' 'has serialised wgmma instructions'
refuse "'setmaxnreg' ignored" 'has its setmaxnreg ignored'
exit "$status"
