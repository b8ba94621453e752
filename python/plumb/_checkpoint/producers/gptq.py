"""The settings of GPTQ and AWQ, as AutoGPTQ, AutoAWQ, GPTQModel and transformers write them."""

from typing import Any

from plumb._checkpoint.claims import ANY, COMMON, Block, Claim, Known, Rule, always, block_of, understood

# These say how the codes were found or which kernel is to run them, and not what they mean.
_OF_THE_METHOD = (
    *("meta", "lm_head", "damp_percent", "damp_auto_increment", "true_sequential", "static_groups", "act_group_aware"),
    *("tokenizer", "dataset", "batch_size", "pad_token_id", "model_seqlen", "cache_block_outputs"),
    *("block_name_to_quantize", "module_name_preceding_first_block", "modules_in_block_to_quantize"),
    *("model_name_or_path", "model_file_base_name", "max_input_length", "use_cuda_fp16", "use_exllama"),
    *("disable_exllama", "exllama_config", "do_fuse", "fuse_max_seq_len", "modules_to_fuse"),
)
_BOTH: Known = {
    **COMMON,
    **dict.fromkeys(_OF_THE_METHOD, ANY),
    "bits": int,
    "group_size": int,
    "desc_act": bool,  # A layer's g_idx shows whether it is reordered.
    "sym": bool,
    "zero_point": bool,
    "dynamic": dict,
    "method": ("gptq", "awq"),
    "pack_dtype": ("int32",),
    "backend": str,
}
_ZERO_OFFSETS = {"gptq": 1, "gptq_v2": 0}
_GPTQ: Known = {
    **_BOTH,
    **dict.fromkeys(("format", "checkpoint_format"), tuple(_ZERO_OFFSETS)),
    "is_marlin_format": (False,),
}
_AWQ: Known = {**_BOTH, **dict.fromkeys(("format", "checkpoint_format", "version"), ("gemm", "GEMM"))}


def with_method(config: dict[str, Any]) -> dict[str, Any]:
    """AutoGPTQ's own file does not name it."""
    return {"quant_method": "gptq"} | config


def rules(config: Any, source: str) -> list[Rule]:
    config = understood(config, _GPTQ, source)
    stored_as = config.get("checkpoint_format", config.get("format", "gptq"))
    return [always(_claim(config, source)._replace(zero_offset=_ZERO_OFFSETS[stored_as]))]


def awq_rules(config: Any, source: str) -> list[Rule]:
    return [always(_claim(understood(config, _AWQ, source), source))]


def _claim(config: dict[str, Any], source: str) -> Claim:
    if "dynamic" in config:  # Each layer may have its own bits and groups, which its tensors' shapes show.
        return Claim(source, ("int4",))
    size = config.get("group_size")
    block: Block | None = (1, None) if size == -1 else None if size is None else block_of([1, size], source)
    return Claim(source, (f"int{config.get('bits', 4)}",), block)
