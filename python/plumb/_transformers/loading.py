"""The quantiser through which transformers loads a model for Plumb.

transformers builds the model, places it on devices and loads what is plain. Meanwhile a tensor of one element stands
in for each weight that is to be quantised: it is counted with that weight's size, and ends on its device.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.logging import tqdm
from transformers.utils.quantization_config import QuantizationConfigMixin

from plumb._base.quantized import Quantized
from plumb._transformers.quantizing import Recipe, finish, report
from plumb._transformers.slots import Slot, slots_of
from plumb._transformers.sources import Source, Sources

_CACHE_SCALES = r"\.(q|k|v|kv|prob)_(scale|zero_point)$"  # For a quantised KV cache, which transformers' is not.


@register_quantization_config("plumb")
class Request(QuantizationConfigMixin):
    """It lasts only as long as the load."""

    def __init__(self, recipe: Recipe | None, stored_method: str | None, key_mapping: Any) -> None:
        self.quant_method: Any = "plumb"
        self.recipe, self.stored_method, self.key_mapping = recipe, stored_method, key_mapping

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method}


@register_quantizer("plumb")
class _Quantizer(HfQuantizer, ConversionOps):
    quantization_config: Request
    is_trainable = True

    def __init__(self, request: Request, **options: Any) -> None:
        super().__init__(request, **options)
        self._recipe = request.recipe
        self._sources: Mapping[str, Source] = {}
        self._sizes: dict[str, int] = {}
        self._siblings: dict[str, list[Slot]] = {}
        self._waiting: dict[str, Tensor] = {}
        self._made: dict[str, Quantized] = {}

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        self._slots = slots_of(model)
        self._ignored_before = model._keys_to_ignore_on_load_unexpected
        with torch.device("cpu"):  # The model is being built on the meta device.
            self._find_sources(model, [Path(file) for file in options["checkpoint_files"]])
        self._sizes = {key: source.nbytes for key, source in self._sources.items()}
        if self._recipe is not None:
            plain = {key: slot for key, slot in self._slots.items() if key not in self._sources}
            self._siblings = {slot.key: group for group in self._recipe.choose(model, plain) for slot in group}
            self._sizes |= {key: self._recipe.bytes_of(self._slots[key]) for key in self._siblings}
        self.validate_environment(device_map=options["device_map"])
        self._shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
        for key in self._sizes.keys() & self._slots.keys():
            self._slots[key].prepare()
        self._orders = {module: list(module._parameters) for module in model.modules()}
        for key in self._sources:
            module, name = _owner(model, key)
            stand_in = _stand_in(getattr(module, name))
            delattr(module, name)
            module.register_buffer(name, stand_in, persistent=False)  # So transformers loads nothing into it.
            model.all_tied_weights_keys.pop(key, None)

    def _find_sources(self, model: Any, files: list[Path]) -> None:
        request, sources = self.quantization_config, None
        if files[0].suffix == ".safetensors":
            sources = Sources(model, self._slots, files, get_model_conversion_mapping(model, request.key_mapping))
        if request.stored_method is not None and not sources:
            raise ValueError(
                f"config.json has the quant_method {request.stored_method!r}, but no layer in {files[0].parent} is in "
                "a form that Plumb reads: FP8, FP4 or INT4, in safetensors files"
            )
        if sources is not None and (sources or self._recipe):
            sources.check_complete(model.all_tied_weights_keys)
        if sources:
            self._sources = sources
            theirs = rf"^(?:{'|'.join(map(re.escape, sources.modules))})\.(?!bias$)"
            model._keys_to_ignore_on_load_unexpected = {*(self._ignored_before or ()), theirs, _CACHE_SCALES}

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        if not isinstance(device_map, dict):
            return
        places = {name: str(place) for name, place in device_map.items()}
        offloading = {"disk", "cpu"} if set(places.values()) - {"disk", "cpu"} else {"disk"}
        for key in self._sizes:
            module = max((name for name in places if f"{key}.".startswith(f"{name}.") or not name), key=len, default="")
            if places.get(module) in offloading:
                raise ValueError(
                    f"device_map offloads '{key}' to the {places[module]}, and a quantised weight must stay on the "
                    "device that runs it; give that device more of max_memory, or offload other modules"
                )

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return self._sizes[param_name] / param.numel() if param_name in self._sizes else param.element_size()

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self._siblings

    def get_quantize_ops(self) -> ConversionOps:
        return self

    def convert(self, input_dict: dict[str, Any], *_: Any, **__: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """Quantises weights as they arrive on their device, each as soon as its siblings are there."""
        loaded = {key: value[0] if isinstance(value, list) else value for key, value in input_dict.items()}
        for key in loaded.keys() & self._siblings.keys():
            assert self._recipe is not None
            if loaded[key].shape == self._shapes[key]:  # Else the check after loading names it.
                self._waiting[key], loaded[key] = loaded[key], _stand_in(loaded[key])
                self._shapes[key] = loaded[key].shape
            slots = self._siblings[key]
            if all(slot.key in self._waiting for slot in slots):
                operands = self._recipe.apply(slots, [self._waiting.pop(slot.key) for slot in slots])
                self._made |= {slot.key: operand for slot, operand in zip(slots, operands, strict=True)}
        return loaded

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        for key, tensor in model.state_dict().items():  # transformers leaves this check to a quantiser.
            if tensor.shape != self._shapes.get(key, tensor.shape):
                expected = list(self._shapes[key])
                raise ValueError(f"'{key}' is {list(tensor.shape)} in the checkpoint; config.json makes it {expected}")
        for key, source in tqdm(self._sources.items(), desc="Loading quantised weights", disable=not self._sources):
            module, name = _owner(model, key)
            stand_in = getattr(module, name)
            value = source.read(stand_in.device)
            if isinstance(value, Quantized):
                self._slots[key].hold(value)
            else:
                setattr(module, name, torch.nn.Parameter(value.to(stand_in.dtype)))
        for module, names in self._orders.items():  # The names in peft's adapters for experts depend on this order.
            module._parameters = {name: module._parameters[name] for name in names if name in module._parameters}
        changed = [slot for key, slot in self._slots.items() if key in self._siblings]
        for slot in changed:
            if slot.key not in self._made:
                raise ValueError(f"the checkpoint has no weight for the layer '{slot.name}', or for one beside it")
            slot.hold(self._made.pop(slot.key))
        # From here on the model is like one that `quantize` was given, and its layers alone know their formats.
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call]
        model._keys_to_ignore_on_load_unexpected = self._ignored_before
        finish(model)
        if self._recipe is not None:
            report(model, self._recipe.format, changed)


def _owner(model: Any, key: str) -> tuple[Any, str]:
    module, _, name = key.rpartition(".")
    return model.get_submodule(module), name


def _stand_in(like: Tensor) -> Tensor:
    return like.new_zeros((1,) * like.ndim)
