"""Takes layers over from vLLM, whose own quantisation method still creates, shards and loads their weights.

That method is made as vLLM makes one whose weights it will quantise again: without a kernel. Where it would then
repack the weights, Plumb's method takes its place.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from vllm.logger import init_logger
from vllm.model_executor.kernels.linear import MPLinearKernel, register_linear_kernel
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.quantization.online import requantization
from vllm.model_executor.utils import is_weights_pre_processed
from vllm.platforms import current_platform

from plumb._vllm.methods import PlumbExpertsMethod, PlumbLinearMethod, gate_options
from plumb._vllm.schemes import scheme_of

_LOG = init_logger("vllm.plumb")
_CONFIGS = (
    "fp8",
    "compressed-tensors",
    "modelopt",
    "modelopt_fp4",
    "modelopt_mixed",
    "auto_gptq",
    "auto_awq",
    "mxfp4",
    "gpt_oss_mxfp4",
)
"""Other configurations belong to models that give the same methods' weights to kernels of their own."""
_PLAIN_EXPERTS = ("RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts")


@cache
def install() -> None:
    resolve, experts_method = linear.resolve_quant_method, RoutedExperts._get_quant_method

    @wraps(resolve)
    def for_linear(config: Any, layer: Any, prefix: str) -> Any:
        return _choose(lambda: resolve(config, layer, prefix), layer, config, PlumbLinearMethod)

    @wraps(experts_method)
    def for_experts(layer: Any, prefix: str, config: Any, moe: Any) -> Any:
        return _choose(lambda: experts_method(layer, prefix, config, moe), layer, config, PlumbExpertsMethod)

    linear.resolve_quant_method, RoutedExperts._get_quant_method = for_linear, for_experts
    register_linear_kernel(NoInt4Kernel, current_platform._enum, "mp")


def _choose(make_method: Callable[[], Any], layer: Any, config: Any, ours: type) -> Any:
    if _is_known(config) and (ours is PlumbLinearMethod or _are_plain_experts(layer)):
        with requantization.skip_checkpoint_backend_selection():
            method = make_method()
        if scheme := scheme_of(method, layer):
            return _handing_over(method, scheme, ours)
    method = make_method()
    if type(method) is not linear.UnquantizedLinearMethod:
        _LOG.info_once("Plumb leaves layers of %s to vLLM", type(method).__name__)
    return method


def _is_known(config: Any) -> bool:
    return config is None or (config.get_name() in _CONFIGS and config.online_quantization_config is None)


def _are_plain_experts(layer: Any) -> bool:
    """Whether the layer is `plumb.moe` on this rank's experts, with no part in communication."""
    moe, parallel = layer.moe_config, layer.moe_config.moe_parallel_config
    special = moe.is_lora_enabled or parallel.use_all2all_kernels or parallel.enable_eplb
    special = special or layer.apply_router_weight_on_input
    return type(layer).__name__ in _PLAIN_EXPERTS and not special and gate_options(moe) is not None


def _handing_over(method: Any, scheme: str, ours: type) -> Any:
    """The loaders go by the method's class, so that stays until they are done."""

    def hand_over(layer: Any) -> None:
        if is_weights_pre_processed():
            raise NotImplementedError("Plumb's plug-in cannot read weights that another kernel has repacked")
        del layer.quant_method  # It may be registered as a module.
        layer.quant_method = ours(layer, scheme)
        _LOG.info_once("Plumb runs layers of %s", type(method).__name__)

    method.create_weights = requantization.skip_checkpoint_backend_selection()(method.create_weights)
    method.process_weights_after_loading = hand_over
    return method


class NoInt4Kernel(MPLinearKernel):
    """INT4's methods always choose a kernel. This is their last resort, for shapes that vLLM's own kernels refuse."""

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str]:
        return requantization.is_requantization_source(), "it is a placeholder"

    def process_weights_after_loading(self, layer: Any) -> None:
        raise NotImplementedError("this kernel is a placeholder")

    def apply_weights(self, layer: Any, x: Any, bias: Any = None) -> None:
        raise NotImplementedError("this kernel is a placeholder")
