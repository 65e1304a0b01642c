"""Whether data on the host would fit in the memory of the accelerators."""

import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from jax_linclass.inputs.batch import Matrix
from jax_linclass.runtime.meshes import n_local_devices
from jax_linclass.runtime.profile import device_profile

FIT_COPIES, DESCENT_COPIES = 2.5, 1.25  # the memory that each takes, in multiples of x
SPARSE_ENTRY_BYTES = 24  # by rows and by columns, with indices and padding
ROW_BYTES = 24  # for a label, a weight and the row's place in an order
FEWEST_BYTES = 2**20  # below this, it is not worth asking the device


def host_bytes(x: Matrix) -> int:
    """That x would take on a device, or 0 if it is on one already."""
    if not (isinstance(x, np.ndarray) or sparse.issparse(x)):
        return 0
    return x.shape[0] * ROW_BYTES + (x.nnz * SPARSE_ENTRY_BYTES if sparse.issparse(x) else x.nbytes)


def is_too_large(x: Matrix, copies: float, mesh: Mesh | None = None) -> bool:
    if (size := host_bytes(x)) < FEWEST_BYTES:
        return False
    return 0 < device_profile(mesh=mesh).memory_bytes * n_local_devices(mesh) < copies * size
