"""The plug-in's entry point, where there is no vLLM. The rest of its tests are in vllm_plugin/."""

import sys

import pytest

from plumb import _vllm


@pytest.mark.parametrize("setting", [None, "", "0"])
def test_it_does_nothing_until_it_is_switched_on(monkeypatch, setting):
    monkeypatch.delenv("PLUMB_VLLM", raising=False) if setting is None else monkeypatch.setenv("PLUMB_VLLM", setting)
    _vllm.register()
    assert "plumb._vllm.hooks" not in sys.modules


def test_a_setting_that_is_neither_is_refused(monkeypatch):
    monkeypatch.setenv("PLUMB_VLLM", "yes")
    with pytest.raises(ValueError, match="PLUMB_VLLM is 'yes'; it must be 1 or 0"):
        _vllm.register()


@pytest.mark.parametrize("found", ["0.35.1", "0.37.0", "0.360.0"])
def test_another_release_is_refused(monkeypatch, found):
    monkeypatch.setenv("PLUMB_VLLM", "1")
    monkeypatch.setattr(_vllm, "version", lambda _: found)
    with pytest.raises(RuntimeError, match=f"is for vLLM 0.36, not {found}; install that, or unset PLUMB_VLLM"):
        _vllm.register()
