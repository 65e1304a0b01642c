"""What the hardware is like. Nothing else in the package asks which platform it is on."""

from dataclasses import dataclass, replace
from operator import attrgetter

import jax
from jax.sharding import Mesh

from jax_linclass.runtime.tracing import has_tracer

BYTES_PER_BATCH_ENTRY = 16  # so that a batch of fits takes half the memory in float64
BYTES_PER_CACHE_ENTRY = 256  # so that the logits of a block take a sixth of the memory at most
PROFILED_CORES, CORE_SCALING = 2, 0.75  # the CPU's figures are for so many, and more add ever less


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
    has_quick_scatter: bool = False  # whether adding many values to one place is, and repeats
    memory_bytes: int = 0  # of one accelerator, or 0 for no limit but the host's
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
    has_quick_scatter=True,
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
    compile_s=1.5,
    cache_entries=2**26,
    cached=False,
    batch_entries=2**28,
    tensor_flops_per_s=2e14,
)
TPU = replace(GPU, factor_flops_per_s=2e11, gather_s=1e-10, has_float64=False)
# Other platforms, such as Apple's GPUs, are not assumed to have float64 or TF32.
OTHER = replace(GPU, has_float64=False, tensor_flops_per_s=0.0)
BY_PLATFORM = {"cpu": CPU, "gpu": GPU, "tpu": TPU}
TRANSFER_BYTES_PER_S = 1e10  # from the host to an accelerator


def device_for(x: object = None, mesh: Mesh | None = None) -> jax.Device:
    """Where work on x runs: on the mesh, or where x is, or on JAX's default device."""
    if mesh is not None:
        return mesh.local_devices[0]
    if isinstance(x, jax.Array) and not has_tracer(x):
        return min(x.sharding.addressable_devices, key=attrgetter("id"))
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def device_profile(x: object = None, mesh: Mesh | None = None) -> Profile:
    return profile_of(device_for(x, mesh))


def profile_of(device: jax.Device) -> Profile:
    profile = BY_PLATFORM.get(device.platform, OTHER)
    if profile.cached or not (memory := _memory_bytes(device)):
        return profile
    return replace(
        profile,
        memory_bytes=memory,
        batch_entries=memory // BYTES_PER_BATCH_ENTRY,
        cache_entries=min(profile.cache_entries, memory // BYTES_PER_CACHE_ENTRY),
    )


def _memory_bytes(device: jax.Device) -> int:
    """That JAX may use on an accelerator, or 0 if it does not say."""
    return (device.memory_stats() or {}).get("bytes_limit", 0)


def host_speed_up(n_cores: int) -> float:
    """Over the figures of `HOST`. It is an estimate, and has not been measured."""
    return (n_cores / PROFILED_CORES) ** CORE_SCALING
