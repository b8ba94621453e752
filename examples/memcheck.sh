#!/bin/sh
# Usage: memcheck.sh PROGRAM [ARGUMENT]...
# Runs it under compute-sanitizer. Exits with 77, for skipped, if there is no sanitizer or no GPU for the program.
command -v compute-sanitizer >/dev/null || { echo "not run: no compute-sanitizer"; exit 77; }
"$@" || exit
exec compute-sanitizer --error-exitcode 1 "$@"
