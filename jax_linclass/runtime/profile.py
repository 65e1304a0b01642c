"""What the hardware is like. Nothing else in the package asks which platform it is on."""

from dataclasses import dataclass, replace

import jax
from jax.sharding import Mesh

BYTES_PER_BATCH_ENTRY = 16  # so that a batch of fits takes half the memory in float64


@dataclass(frozen=True)
class Profile:
    """Rough figures for float32, of which only the ratios matter."""

    bytes_per_s: float
    matmul_flops_per_s: float
    factor_flops_per_s: float  # in factorisations and eigenvectors
    value_s: float  # for an exponential and the few operations around it
    gather_s: float  # for each value that a sparse product reads
    launch_s: float  # for the many small operations of a pass, or for one factorisation
    compile_s: float  # for the solver's passes
    cache_entries: int  # that stay near the cores while they are used several times
    cached: bool  # whether small blocks then pay; if not, work is batched and x stays as it is
    batch_entries: int  # for all the fits that are made side by side
    has_float64: bool = True
    tensor_flops_per_s: float = 0.0  # with operands rounded to TF32, where that is quicker
    compiler_options: tuple[tuple[str, str | int], ...] = ()


CPU = Profile(
    bytes_per_s=2e10,
    matmul_flops_per_s=3e11,
    factor_flops_per_s=5e10,
    value_s=3e-9,
    gather_s=0.7e-9,
    launch_s=2.5e-5,
    compile_s=1.0,
    cache_entries=2**19,
    cached=True,
    batch_entries=2**20,
    # The library kernels for sums and maxima are up to 50 times slower than XLA's own on the short
    # axes here, and the older code generator compiles in a third of the time.
    compiler_options=(
        ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
        ("xla_cpu_use_fusion_emitters", False),
        ("xla_cpu_prefer_vector_width", 512),
    ),
)
# NumPy and SciPy on the same CPU: nothing to compile, but no operations are fused.
HOST = replace(
    CPU,
    matmul_flops_per_s=1e11,
    factor_flops_per_s=6e10,
    value_s=3e-9,
    launch_s=1e-4,
    compile_s=0.0,
    cache_entries=2**19,
    compiler_options=(),
)
# These two are from makers' data sheets, and have not been measured.
GPU = Profile(
    bytes_per_s=2e12,
    matmul_flops_per_s=3e13,
    factor_flops_per_s=2e12,
    value_s=2e-11,
    gather_s=1e-11,
    launch_s=2e-4,
    compile_s=3.0,
    cache_entries=2**26,
    cached=False,
    batch_entries=2**28,
    tensor_flops_per_s=2e14,
)
TPU = replace(GPU, factor_flops_per_s=2e11, gather_s=1e-10, has_float64=False)


def device_profile(mesh: Mesh | None = None) -> Profile:
    """Of the mesh's devices, or of JAX's default one."""
    return profile_of(jax.local_devices()[0] if mesh is None else mesh.local_devices[0])


def profile_of(device: jax.Device) -> Profile:
    profile = {"cpu": CPU, "tpu": TPU}.get(device.platform, GPU)
    room = memory_bytes(device) // BYTES_PER_BATCH_ENTRY
    return replace(profile, batch_entries=room) if room and not profile.cached else profile


def memory_bytes(device: jax.Device) -> int:
    """That JAX may use on an accelerator, or 0 if it does not say."""
    return (device.memory_stats() or {}).get("bytes_limit", 0)
