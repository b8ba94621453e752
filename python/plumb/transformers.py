"""Whole transformers models on Plumb: load, quantise and save.

Importing this module also lets any model take `experts_implementation="plumb"`, FP8 checkpoints included.
"""

from collections.abc import Iterable
from copy import deepcopy
from os import PathLike
from typing import Any, TypeVar

from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils.hub import cached_file

from plumb._base.formats import Format
from plumb._checkpoint.producers import method_of
from plumb._checkpoint.settings import IN_CONFIG, SETTINGS_FILES
from plumb._transformers.loading import Request
from plumb._transformers.quantizing import Recipe, Report, finish, report
from plumb._transformers.slots import slots_of

__all__ = ["Report", "from_pretrained", "quantize"]

ModelT = TypeVar("ModelT", bound=PreTrainedModel)

_OF_THE_HUB = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_OF_THE_MODEL = ("dtype", "torch_dtype", "trust_remote_code")  # AutoConfig would keep these to itself.
_DECIDED = ("quantization_config", "experts_implementation", "gguf_file", "tp_plan", "distributed_config")


def from_pretrained(
    name_or_folder: str | PathLike[str],
    *,
    format: Format | None = None,
    group_size: int | None = None,
    skip: Iterable[str] = (),
    model_class: Any = AutoModelForCausalLM,
    **options: Any,
) -> Any:
    """Loads a model whose linear layers and experts run on Plumb. What is stored quantised stays so.

    Args:
        name_or_folder: A name on the Hub, or a folder.
        format: Quantises the other weights as they are read, with `group_size` and `skip`, as `quantize` does.
        model_class: For another kind than a causal language model, such as `AutoModelForSeq2SeqLM`.
        options: Those of transformers' `from_pretrained`, such as `device_map`, `dtype` and `revision`.
    """
    if format is None and (skip or group_size is not None):
        raise ValueError("skip and group_size say how to quantise, so they need a format")
    if refused := [name for name in _DECIDED if options.get(name) is not None]:
        raise ValueError(f"{refused[0]} cannot be combined with Plumb's layers; leave it out")
    recipe = None if format is None else Recipe(format, group_size, skip)
    hub = {name: options.pop(name) for name in _OF_THE_HUB if name in options}
    config = options.pop("config", None)
    if not isinstance(config, PreTrainedConfig):
        of_model = {name: value for name, value in options.items() if name in _OF_THE_MODEL}
        overrides = {name: value for name, value in options.items() if "dtype" not in name}
        config, options = AutoConfig.from_pretrained(
            config or name_or_folder, return_unused_kwargs=True, **hub, **overrides
        )
        options |= of_model
    for name in ("config.json", *SETTINGS_FILES):  # So that they lie beside the weights.
        cached_file(name_or_folder, name, _raise_exceptions_for_missing_entries=False, **hub)
    config = deepcopy(config)
    levels = (config, config.get_text_config(decoder=True))
    stored = [settings for level in levels for key in IN_CONFIG if (settings := vars(level).pop(key, None))]
    request = Request(recipe, str(method_of(dict(stored[0]))) if stored else None, options.get("key_mapping"))
    return model_class.from_pretrained(name_or_folder, config=config, quantization_config=request, **hub, **options)


def quantize(model: ModelT, format: Format, *, group_size: int | None = None, skip: Iterable[str] = ()) -> ModelT:
    """Quantises a model's linear layers and experts in place, and returns it, with a `quantization_report`.

    The output projection, routers, adapters, tied weights and what is quantised already stay as they are. If a layer
    does not fit the format, the error names it and nothing has changed.

    Args:
        group_size: For INT4. By default the largest of 128, 64 and 32 that divides a layer's inputs, or else all.
        skip: Modules to leave alone with all that they hold: names or their last parts, with wildcards, or `re:` and
            a regular expression.
    """
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"model is a {type(model).__name__}; it must be a transformers.PreTrainedModel")
    if getattr(model, "hf_quantizer", None) is not None:
        raise ValueError("the model is quantised by another library; load it with plumb.transformers.from_pretrained")
    recipe = Recipe(format, group_size, skip)
    groups = recipe.choose(model, slots_of(model))
    changed = [slot for group in groups for slot in group]
    if hasattr(model, "hf_device_map") and (away := next((slot for slot in changed if slot.tensor.is_meta), None)):
        raise ValueError(f"the layer '{away.name}' is offloaded; skip it, or give the format to from_pretrained")
    for group in groups:
        for slot, operand in zip(group, recipe.apply(group, [slot.tensor for slot in group]), strict=True):
            slot.prepare()
            slot.hold(operand)
    finish(model)
    report(model, format, changed)
    return model
