"""The plug-in for vLLM. Every vLLM process imports this module, so it imports no more until it is switched on."""

import os
from importlib import import_module
from importlib.metadata import version

SWITCH = "PLUMB_VLLM"
VLLM_RELEASE = "0.36"


def register() -> None:
    """The entry point. vLLM passes over an error in importing this module, but stops at one from this function."""
    setting = os.environ.get(SWITCH, "")
    if setting in ("", "0"):
        return
    if setting != "1":
        raise ValueError(f"{SWITCH} is {setting!r}; it must be 1 or 0")
    if not (found := version("vllm")).startswith(f"{VLLM_RELEASE}."):
        raise RuntimeError(f"Plumb's plug-in is for vLLM {VLLM_RELEASE}, not {found}; install that, or unset {SWITCH}")
    # vLLM's variables are the key of its cache of compiled models, and are passed on to Ray's workers.
    import_module("vllm.envs").environment_variables[SWITCH] = lambda: import_module("plumb").__version__
    import_module("plumb._vllm.hooks").install()
