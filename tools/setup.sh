#!/bin/sh
# Installs what the build and the tests need: Debian packages, and pinned tools in .venv. Silent if nothing is missing.
set -eu
cd "$(dirname "$0")/.."

missing=
for package in $(cat tools/debian-packages.txt); do
  [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
    missing="$missing $package"
done
if ! command -v apt-get >/dev/null; then
  [ -d .venv ] || echo "There is no apt-get here, so install the equivalents of these yourself:$missing"
elif [ -n "$missing" ]; then
  echo "Installing Debian packages:$missing"
  [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
fi

if ! cmp -s tools/requirements.txt .venv/installed-requirements.txt; then
  echo "Installing into .venv:" $(cat tools/requirements.txt)
  [ -x .venv/bin/pip ] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement tools/requirements.txt
  ln -sfr .venv/lib/python3*/site-packages/nvidia/cu13/bin/cuobjdump .venv/bin/
  ln -sfr .venv/lib/python3*/site-packages/nvidia/cu13/bin/nvdisasm .venv/bin/
  cp tools/requirements.txt .venv/installed-requirements.txt
fi

# vLLM's Python files, and the few packages that its layers import. They lie apart, where only the plug-in's tests look.
if ! cmp -s tools/vllm-requirements.txt .venv/vllm/installed-requirements.txt; then
  echo "Installing into .venv/vllm:" $(cat tools/vllm-requirements.txt)
  rm -rf .venv/vllm
  .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --target .venv/vllm \
    --requirement tools/vllm-requirements.txt
  find .venv/vllm/vllm -name '*.so' -delete
  cp tools/vllm-requirements.txt .venv/vllm/installed-requirements.txt
fi
