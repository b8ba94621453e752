#!/bin/sh
# Usage: check_package.sh wheel [BUILD] | git
# Installs Plumb with pip into a new environment outside the checkout, beside the oldest TVM-FFI that it allows, and runs
# it there with nothing on PATH.
#   wheel  builds a manylinux wheel in dist/. Given a build folder, it packs the library and the commands from there.
#   git    installs the last commit from its URL.
# SKBUILD_CMAKE_DEFINE passes options to CMake, such as PLUMB_CUDA=OFF or PLUMB_ARCHITECTURES=90a.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
case "${1:-} $#" in
"wheel 1" | "git 1") build= ;;
"wheel 2") build=$(realpath --canonicalize-existing "$2") ;;
*) echo "usage: $0 wheel [BUILD] | git" >&2 && exit 2 ;;
esac
route=$1
oldest_ffi=$(grep -o 'apache-tvm-ffi==[0-9.]*' "$root/pyproject.toml")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1 PATH="$PATH:$root/.venv/bin"
python3 -m venv env

if [ "$route" = git ]; then
  git clone --quiet "$root" clone # What is installed is compared with this, which lacks uncommitted files too.
  root=$scratch/clone
  package="plumb-gemm[check,numpy] @ git+file://localhost$root" # Older pip refuses a URL with no host.
else
  set --
  if [ -n "$build" ]; then
    mkdir prebuilt
    cp "$build/lib/libplumb.so" "$build/bin/plumb" "$build/bin/plumb-check" prebuilt
    patchelf --set-rpath '$ORIGIN/..' prebuilt/plumb
    for definition in PLUMB_PREBUILT="$scratch/prebuilt" PLUMB_BUILD_COMMANDS=OFF PLUMB_CUDA=OFF; do
      set -- "$@" "--config-settings=cmake.define.$definition"
    done
  fi
  env/bin/pip wheel --quiet --no-deps --wheel-dir plain "$@" "$root"
  # This copies in the libraries that plumb-check needs, and names the oldest glibc that will do.
  auditwheel repair --zip-compression-level 1 --wheel-dir . plain/*.whl 2>repair.log || { cat repair.log >&2 && exit 1; }
  package="$(echo ./*-manylinux*.whl)[check,numpy]"
  mkdir -p "$root/dist"
  cp --verbose ./*.whl "$root/dist"
fi
env/bin/pip install --quiet --no-compile "$package" "$oldest_ffi"
[ -z "$build" ] || cmp "$build/lib/libplumb.so" env/lib/python3*/site-packages/plumb/libplumb.so
env -i PATH=/nonexistent env/bin/python -I "$root/tests/package/installed.py"
