#!/bin/sh
# Usage: first-error.sh TEXT nvcc ARGUMENTS...
# Passes if the compiler fails, and TEXT is in its first error or that error's first note.
text=$1
shift
if output=$("$@" 2>&1); then
  echo "this misuse compiled"
  exit 1
fi
first=$(printf '%s\n' "$output" | awk '/: error/ { ++errors } /: note/ { notes += errors } errors == 1 && notes < 2')
printf '%s\n' "$first" | cut -c 1-400 | head -n 8
printf '%s\n' "$first" | grep -qF -- "$text"
