#!/bin/sh
# Usage: check_package.sh wheel [LIBRARY] | git
# Installs Plumb with pip into a new environment outside the checkout, and runs it there with nothing on PATH.
#   wheel  builds a wheel in dist/. Given a libplumb.so, it packs that one, and compiles no kernel.
#   git    installs the last commit from its URL.
# SKBUILD_CMAKE_DEFINE passes options to CMake, such as PLUMB_CUDA=OFF or PLUMB_ARCHITECTURES=90a.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
case "${1:-} $#" in
"wheel 1" | "git 1") library= ;;
"wheel 2") library=$(realpath --canonicalize-existing "$2") ;;
*) echo "usage: $0 wheel [LIBRARY] | git" >&2 && exit 2 ;;
esac

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
python3 -m venv env

if [ "$1" = git ]; then
  git clone --quiet "$root" clone # What is installed is compared with this, which lacks uncommitted files too.
  root=$scratch/clone
  env/bin/pip install --quiet "git+file://$root" numpy ml_dtypes
else
  env/bin/pip wheel --quiet --no-deps --wheel-dir . ${library:+"--config-settings=cmake.define.PLUMB_LIBRARY=$library"} "$root"
  env/bin/pip install --quiet "$(echo ./*.whl)[numpy]"
  mkdir -p "$root/dist"
  cp --verbose ./*.whl "$root/dist"
fi
[ -z "$library" ] || cmp "$library" env/lib/python3*/site-packages/plumb/libplumb.so
env -i PATH=/nonexistent env/bin/python -I "$root/tests/package/installed.py"
