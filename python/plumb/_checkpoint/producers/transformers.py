"""The settings of transformers' own methods, which DeepSeek, Qwen and gpt-oss write too."""

from typing import Any

from plumb._checkpoint.claims import ANY, COMMON, Claim, Known, Rule, always, block_of, understood

_FP8: Known = {
    **COMMON,
    "activation_scheme": ("dynamic", "static"),
    "activation_scale_ub": ANY,
    "kv_cache_scheme": ANY,
    "expert_dtype": ("fp8", "fp4"),
    "fmt": ("e4m3", "e5m2", "float8_e4m3fn", "float8_e5m2"),
    "scale_fmt": ("float", "ue8m0"),
    "weight_block_size": list,
    "weight_per_tensor": bool,
    "act_per_tensor": bool,
}


def fp8_rules(config: Any, source: str) -> list[Rule]:
    block = understood(config, _FP8, source).get("weight_block_size")
    # DeepSeek-V4 has MXFP4 experts under this method.
    return [always(Claim(source, ("fp8",), block and block_of(block, source)), Claim(source, ("mxfp4",)))]


def mxfp4_rules(config: Any, source: str) -> list[Rule]:
    understood(config, COMMON, source)
    return [always(Claim(source, ("mxfp4",)))]
