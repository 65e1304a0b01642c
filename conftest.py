"""Settings for the tests and the docstring examples, made before JAX starts."""

import os
from importlib.metadata import version

import pytest
from hypothesis import settings

os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Compiling is most of the tests' time. JAX 0.10 still has an older, quicker code generator.
quicker = " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10.")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + quicker)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # test processes share a GPU
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one of its checks
os.environ.setdefault("MPLBACKEND", "agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _docstrings_know_the_package(doctest_namespace):
    import jax_linclass

    doctest_namespace["lc"] = jax_linclass


@pytest.fixture(autouse=True, scope="session")
def _caches(tmp_path_factory, worker_id):
    """The command gets a cache of its own, and this run's workers share what they compile."""
    import jax

    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    if worker_id != "master":
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp().parent))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.15)
