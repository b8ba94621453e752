#!/bin/bash
# Usage: same-source.sh ROOT nvcc
# After preprocessing, the SM120 kernel and its emulation may differ only in the functions of their MMAs. Their PTX
# cannot be compared instead, since nvcc uses a different optimiser for each.
set -eo pipefail
root=$1 nvcc=$2

own_lines() {
  "$nvcc" -E -std=c++20 -I"$root/include" -I"$root/src" -gencode="arch=compute_$1,code=sm_$1" \
    "$root/src/kernels/gemm/sm120/gemm.cu" |
    awk -F'"' -v root="$root" '
      /^# [0-9]/ { own = index($2, root "/include/") == 1 || index($2, root "/src/") == 1; next }
      /void (scaled_mma|mxfp8_mma|fastest_mma_fp8)\(/ { skipping = 1 }
      own && NF { print (skipping ? "mma: " : "") $0 }
      /^}/ { skipping = 0 }'
}

real=$(own_lines 120f)
emulated=$(own_lines 90a)
grep -q '^mma: .*mma_block_scaled' <<<"$real"
grep -q '^mma: .*emulate_scaled_mma' <<<"$emulated"
grep -q 'void.* sm120_gemm(' <<<"$real"
diff <(grep -v '^mma: ' <<<"$real") <(grep -v '^mma: ' <<<"$emulated")
