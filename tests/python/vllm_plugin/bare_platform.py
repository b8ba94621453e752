"""A platform that stands for a Hopper GPU on which vLLM has no kernel of its own."""

from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum


class Bare(Platform):
    _enum = PlatformEnum.UNSPECIFIED
    device_type = device_name = "cpu"
    dispatch_key = "CompositeExplicitAutograd"

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)

    @classmethod
    def get_attn_backend_cls(cls, *arguments, **options):
        return "vllm.v1.attention.backends.cpu_attn.CPUAttentionBackend"
