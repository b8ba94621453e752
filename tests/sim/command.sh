#!/bin/sh
# Usage: command.sh plumb-sim
set -eu
fail() {
  echo "FAILED: $1" >&2
  exit 1
}

report=$("$1" gemm --m 130 --n 70 --k 256 --dtype nvfp4)
echo "$report"
echo "$report" | grep -q "simulated ${PLUMB_SIM_GPU%a}" || fail "it does not name the simulated GPU"
echo "$report" | grep -q "within rounding" || fail "it does not verify the product"
if echo "$report" | grep -Eq "^(time|speed)"; then fail "it prints a time"; fi

for setting in PLUMB_SIM_GPU=sm_70 PLUMB_SIM_SMS=0 PLUMB_SIM_SEED=seven; do
  status=0
  message=$(env "$setting" "$1" selftest 2>&1) || status=$?
  [ "$status" = 2 ] || fail "$setting gives status $status"
  echo "$message" | grep -q "${setting%=*} is '${setting#*=}'; it must be" || fail "$setting gives: $message"
done

"$1" selftest
