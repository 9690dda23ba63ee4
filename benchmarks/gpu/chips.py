"""GPUs that XLA can compile for without having one. The figures are NVIDIA's, for the 80 GB SXM cards."""

from typing import NamedTuple


class Chip(NamedTuple):
    name: str
    capability: str
    cores: int
    lanes: int  # float32 units in a core
    shared_kib: int  # in a core
    cache_mib: int
    gigahertz: float
    bytes_a_second: int

    def description(self) -> str:
        """XLA's GpuTargetConfigProto, as text."""
        fields = {
            "core_count": self.cores,
            "fpus_per_core": self.lanes,
            "clock_rate_ghz": self.gigahertz,
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": 2048,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
            "registers_per_core_limit": 2**16,
            "registers_per_block_limit": 2**16,
            "shared_memory_per_block": 48 << 10,
            "shared_memory_per_block_optin": self.shared_kib - 1 << 10,
            "shared_memory_per_core": self.shared_kib << 10,
            "l2_cache_size": self.cache_mib << 20,
            "device_memory_size": 79 << 30,
            "memory_bandwidth": self.bytes_a_second,
            "cuda_compute_capability": f"{{ {self.capability} }}",
        }
        device = " ".join(f"{key}: {value}" for key, value in fields.items())
        software = "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 12 }"
        return f'gpu_device_info {{ {device} }} platform_name: "CUDA" device_description_str: "{self.name}" {software}'


CHIPS = {
    "h100": Chip(
        "NVIDIA H100 80GB HBM3",
        "major: 9 feature_extension: ACCELERATED_FEATURES",
        132,
        128,
        228,
        50,
        1.98,
        3352 * 10**9,
    ),
    "a100": Chip("NVIDIA A100-SXM4-80GB", "major: 8", 108, 64, 164, 40, 1.41, 2039 * 10**9),
}
