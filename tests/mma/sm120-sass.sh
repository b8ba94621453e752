#!/bin/sh
# Usage: sm120-sass.sh cuobjdump OBJECT
# Each kernel's code for SM120 must hold both block-scaled MMAs, and neither local memory nor a call into the driver.
[ -x "$1" ] || { echo "skipped: no cuobjdump; run make setup"; exit 77; }
PATH=$(dirname "$1"):$PATH # cuobjdump runs nvdisasm.
"$1" -sass -arch sm_120f "$2" | awk '
  /Function :/ { kernels++ }
  /OMMA\.SF\.16864\.F32\.E2M1\.E2M1\.UE4M3\.4X/ && !nv[kernels]++ { nvfp4++ }
  /OMMA\.SF\.16864\.F32\.E2M1\.E2M1\.E8/ && !mx[kernels]++ { mxfp4++ }
  / (LDL|STL|HMMA|CALL\.ABS)[ .]/ { print; unwanted++ }
  END {
    printf "%d kernels: %d multiply NVFP4, %d MXFP4\n", kernels, nvfp4, mxfp4
    exit !(kernels > 0 && nvfp4 == kernels && mxfp4 == kernels && !unwanted)
  }'
