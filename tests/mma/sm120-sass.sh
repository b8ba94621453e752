#!/bin/sh
# Usage: sm120-sass.sh cuobjdump OBJECT
# Each kernel's code for SM120 must hold the MMAs of one main loop and its setmaxnreg, and neither local memory nor a
# call into the driver.
[ -x "$1" ] || { echo "skipped: no cuobjdump; run make setup"; exit 77; }
PATH=$(dirname "$1"):$PATH # cuobjdump runs nvdisasm.
"$1" -sass -arch sm_120f "$2" | awk '
  /Function :/ { kernels++ }
  /OMMA\.SF\.16864\.F32\.E2M1\.E2M1\.UE4M3\.4X/ && !nv[kernels]++ { nvfp4++ }
  /OMMA\.SF\.16864\.F32\.E2M1\.E2M1\.E8/ && !mx[kernels]++ { mxfp4++ }
  /QMMA\.SF\.16832/ && !mx8[kernels]++ { mxfp8++ }
  / HMMA/ && !plain[kernels]++ { halves++ }
  /USETMAXREG/ && !moves[kernels]++ { budgets++ }
  / (LDL|STL|CALL\.ABS)[ .]/ { print; unwanted++ }
  END {
    printf "%d kernels: %d multiply NVFP4, %d MXFP4, %d FP8 or MXFP8, %d 16-bit values\n", kernels, nvfp4, mxfp4, mxfp8, halves
    exit !(nvfp4 > 0 && nvfp4 == mxfp4 && mxfp8 > 0 && nvfp4 + mxfp8 + halves == kernels && budgets == kernels && !unwanted)
  }'
