"""Runs vLLM's Python files without its binaries, and switches the plug-in on as an installed wheel would have it."""

import os
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import tomllib

FOR_SERVING = "aiohttp cbor2 llguidance prometheus_client pybase64 uvloop xgrammar zmq zmq.asyncio"
"""What vLLM imports for its server alone."""

sys.path.insert(0, str(Path(sys.prefix) / "vllm"))  # Where tools/setup.sh puts it.
sys.modules |= {name: MagicMock(__spec__=MagicMock()) for name in FOR_SERVING.split()}
os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
platforms = import_module("vllm.platforms")
assert platforms._current_platform is None, "vLLM's modules bind the platform as they are imported"
platforms.current_platform = import_module("bare_platform").Bare()


@pytest.fixture(scope="session", autouse=True)
def _plug_in(tmp_path_factory):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    ((group, points),) = project["entry-points"].items()
    installed = tmp_path_factory.mktemp("site") / "plumb_gemm-0.dist-info"
    installed.mkdir()
    (installed / "entry_points.txt").write_text(f"[{group}]\nplumb = {points['plumb']}\n")
    sys.path.append(str(installed.parent))
    os.environ.update(PLUMB_VLLM="1", VLLM_PLUGINS="plumb", VLLM_CACHE_ROOT=str(tmp_path_factory.mktemp("cache")))
    import_module("vllm.plugins").load_general_plugins()
