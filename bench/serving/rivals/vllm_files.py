"""What is used of vLLM's wheel."""

MOE = "vllm/model_executor/layers/fused_moe"
QUANTIZATION = "vllm/model_executor/layers/quantization/utils"

LIBRARIES = ("vllm/_C_stable_libtorch.abi3.so", "vllm/_moe_C_stable_libtorch.abi3.so")
TRITON_KERNELS = "vllm/third_party/triton_kernels"
TUNED_TILES = f"{MOE}/configs"
TUNED_DEVICES = ("NVIDIA_H200", "NVIDIA_H100_80GB_HBM3")
FUNCTIONS = {
    f"{MOE}/fused_moe.py": (
        "write_zeros_to_output",
        "fused_moe_kernel",
        "invoke_fused_moe_triton_kernel",
        "get_default_config",
    ),
    f"{MOE}/utils.py": ("enable_swap_ab",),
    f"{MOE}/moe_align_block_size.py": ("moe_align_block_size",),
    f"{MOE}/moe_fused_mul_sum.py": ("moe_fused_mul_sum_kernel", "_heuristic_config", "moe_fused_mul_sum"),
    f"{QUANTIZATION}/marlin_utils.py": ("get_scale_perms", "marlin_permute_scales"),
    f"{QUANTIZATION}/marlin_utils_fp4.py": (
        "_nvfp4_compute_scale_factor",
        "nvfp4_marlin_process_scales",
        "nvfp4_marlin_process_global_scale",
    ),
}
