#!/bin/sh
# Usage: keep-ptx.sh [ccache] nvcc ARGUMENTS...
# Compiles an object, and adds to it the PTX that ptxas was given: the section plumb_ptx, with a zero byte after each
# architecture's text. The simulator reads it there. Nothing else refers to it, so --gc-sections drops it.
set -eu

# The object must be whole before it is cached, so ccache runs this script in place of the compiler.
if [ "${1##*/}" = ccache ]; then
  PATH=${0%/*}:$PATH CCACHE_PREFIX=${0##*/} exec "$@"
fi

previous=
for argument; do
  [ "$previous" != -o ] || object=$argument
  previous=$argument
done
kept=$(mktemp -d)
trap 'rm -r "$kept"' EXIT

"$@" --keep --keep-dir="$kept"
for ptx in "$kept"/*.ptx; do
  sed '/^[[:space:]]*\.section/,$d' "$ptx" # The debugger's tables follow the code.
  printf '\0'
done >"$kept/section"
objcopy --add-section plumb_ptx="$kept/section" --set-section-flags plumb_ptx=alloc,load,readonly,data "$object"
