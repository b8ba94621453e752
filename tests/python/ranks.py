"""Runs a test file as two gloo ranks on this machine's CPU."""

import os
import subprocess
import sys
from datetime import timedelta
from functools import partial

import torch

RANKS = 2


def run_ranks(file, tmp_path):
    """The file must call `run_rank` when it is the main program."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    start = partial(subprocess.Popen, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    ranks = [start([sys.executable, file, str(rank), tmp_path / "store"]) for rank in range(RANKS)]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * RANKS, "\n".join(outputs)


def run_rank(*checks):
    """Calls each check with the mesh of both ranks."""
    from torch import distributed

    distributed.init_process_group("gloo", f"file://{sys.argv[2]}", timedelta(seconds=200), RANKS, int(sys.argv[1]))
    torch.manual_seed(0)
    mesh = distributed.device_mesh.init_device_mesh("cpu", (RANKS,))
    for check in checks:
        check(mesh)
    distributed.destroy_process_group()
    # DTensor's caches keep the group, and so gloo's threads, alive. One that frees a tensor while Python shuts down
    # aborts the process (pytorch/pytorch#190489).
    os._exit(0)
