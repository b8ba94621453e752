#!/bin/sh
# Usage: check-sass.sh cuobjdump OBJECT SOURCE
# For each line `// SASS of KERNEL: A B` in SOURCE, that kernel's memory instructions must be of exactly those kinds.
[ -x "$1" ] || { echo "skipped: no cuobjdump; run make setup"; exit 77; }
PATH=$(dirname "$1"):$PATH # cuobjdump runs nvdisasm.
export LC_ALL=C
sass=$("$1" -sass "$2") && expectations=$(grep '^// SASS of ' "$3") || exit 1

printf '%s\n' "$expectations" | {
  status=0
  while read -r _ _ _ kernel expected; do
    # ptxas pads cp.async with loads that never run, under the predicate !PT.
    found=$(printf '%s\n' "$sass" | awk -v kernel="${kernel%:}" '/Function :/ { on = $3 == kernel } on && !/@!PT/' |
      grep -oE '\b(LDG|STG|LDS|STS|LDL|STL|LDSM|STSM|LDGSTS|REDG|ATOMS)\b[.A-Z0-9]*' | sort -u | xargs)
    [ "$found" = "$expected" ] || { echo "$kernel expected $expected, found $found"; status=1; }
  done
  exit $status
}
