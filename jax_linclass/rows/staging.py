"""From a user's arrays to blocks on devices, in one copy that shifts, casts and pads."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.inputs.checks import is_bcoo
from jax_linclass.rows.resident import Resident
from jax_linclass.rows.sparse import SparseMatrix, cut, from_traced_bcoo, piece_counts
from jax_linclass.runtime import meshes
from jax_linclass.runtime.profile import Profile, profile_of
from jax_linclass.runtime.sizes import SMALL_SIZES, round_up
from jax_linclass.runtime.threads import in_threads, n_threads, own_threads
from jax_linclass.runtime.tracing import has_tracer

SHIFT_SAMPLE = (np.arange(31) + 0.5) / 31  # of the way through the rows
LARGEST_DUMMY = 2  # a column that is mostly one small value needs no shift, which would cost a copy
FEWEST_BLOCK_ROWS = 128
FEWEST_SLAB_ROWS = 512  # in shorter ones, adding up the results costs more than the cache saves
FEWEST_COPIED_BLOCKS = 16
THREADED_BYTES = 2**23
SMALL_ENTRIES = 2**18
LARGEST_COPY = 2**30  # bytes of x; past this, memory matters more than a pass's speed


class Layout(NamedTuple):
    """The blocks of one device."""

    n_blocks: int
    block_rows: int
    slab_blocks: int
    device_rows: int  # of x, before the blocks are padded
    in_place: bool = False  # whether x stays as it came, with each device's rows padded apart


def choose_layout(n: int, d: int, k: int, is_sparse: bool, profile: Profile, exact: bool) -> Layout:
    """Blocks for n rows that suit the cache. `exact` pads as little as it can."""
    most = max(profile.cache_entries // (k if is_sparse else max(d, k)), FEWEST_BLOCK_ROWS)
    if profile.cached:
        most = min(most, SMALL_SIZES[-1])
    elif not is_sparse:  # a block may be copied several times, in a type four times as wide
        most = min(most, max(n // FEWEST_COPIED_BLOCKS, most // FEWEST_COPIED_BLOCKS))
    if exact:
        n_blocks = 1 if is_sparse else 2 ** int(np.ceil(np.log2(max(n / most, 1))))
        block_rows = -(-n // n_blocks)
    else:
        small = [size for size in SMALL_SIZES if n <= size <= most]
        n_blocks, block_rows = 1, small[0] if small else round_up(n)
        while not is_sparse and block_rows > most:
            n_blocks, block_rows = n_blocks * 2, block_rows // 2
    # A slab is copied out of the stack, which pays if it then stays in cache for both products.
    slab_rows = 2 * profile.cache_entries // row_entries(d, k)
    if not profile.cached or (slab_rows < FEWEST_SLAB_ROWS and d > 3 * k):
        slab_rows = (8 if profile.cached else 2) * profile.cache_entries // k
    slab_blocks = n_blocks
    while slab_blocks > 1 and slab_blocks * block_rows > slab_rows:
        slab_blocks //= 2
    return Layout(n_blocks, block_rows, slab_blocks, n)


def stays_in_place(x: Matrix, profile: Profile, mesh: Mesh | None) -> bool:
    """Whether to spare a large x its padded copy: always on an accelerator, and on a CPU where the
    copy would be huge, or wider than x."""
    if not isinstance(x, np.ndarray | jax.Array) or has_tracer(x):
        return False
    large = x.size > SMALL_ENTRIES
    pays = not profile.cached or x.dtype.itemsize <= 2 or x.nbytes > LARGEST_COPY
    return bool(meshes.gather(mesh, large and pays).any())  # all processes run one program


def placed(x: Matrix, layout: Layout, mesh: Mesh | None) -> Matrix:
    """x in its own type, on the devices. Copies of the last row make their shares equal."""
    if missing := layout.device_rows * meshes.n_local_devices(mesh) - len(x):
        x = np.pad(np.asarray(x), ((0, missing), (0, 0)), "edge")
    return meshes.share_out(np.asarray(x) if meshes.spans_processes(mesh) else x, mesh)


def row_entries(d: int, k: int) -> int:
    """What a pass holds for each row: x, logits, targets, slopes and a few numbers."""
    return d + 3 * k + 8


def choose_shift(batch: Batch) -> Matrix:
    """What to subtract from each column so that a large offset costs no digits.

    It is the median of a few rows, which one outlier cannot move, where that exceeds their spread.
    """
    x, weight = batch.x, batch.sample_weight
    n, d = x.shape
    if is_bcoo(x):
        return np.zeros(d)
    if sparse.issparse(x):  # only a column with no gaps can be shifted and stay sparse
        first, last = (
            x.indices[x.indptr[i] : x.indptr[i + 1]] for i in (0, np.diff(x.indptr).argmin())
        )
        shift, possible = np.zeros(d), np.intersect1d(first, last, assume_unique=True)
        if len(possible):
            shift[possible] = _typical(x[_spread_rows(n, weight)][:, possible].toarray())
        return shift * (np.bincount(x.indices, minlength=d) == n) if shift.any() else shift
    if has_tracer(x):
        return jax.lax.stop_gradient(_typical(x[_spread_rows(n, weight)]))
    if isinstance(x, np.ndarray) or x.size <= SMALL_ENTRIES:
        return _typical(np.asarray(x)[_spread_rows(n, weight)].astype(np.float64))
    with jax.ensure_compile_time_eval():
        return _typical(np.asarray(x[_spread_rows(n, weight)], np.float64))


def _spread_rows(n: int, weight: Matrix) -> Matrix:
    """Evenly spaced rows, among those with weight where that is known."""
    if weight is not None and not has_tracer(weight) and len(kept := np.flatnonzero(weight)):
        return kept[(SHIFT_SAMPLE * len(kept)).astype(int)]
    return (SHIFT_SAMPLE * n).astype(int)


def _typical(sample: Matrix) -> Matrix:
    xp = namespace(sample)
    ordered = xp.sort(sample, axis=0)
    low, median, high = ordered[3], ordered[len(sample) // 2], ordered[-4]
    with np.errstate(invalid="ignore", over="ignore"):
        least = xp.where(high > low, 2 * (high - low), LARGEST_DUMMY)
        return xp.where((least < abs(median)) & (abs(median) < np.inf), median, 0)


def stage(
    batch: Batch,
    shift: Matrix,
    dtype: np.dtype,
    layout: Layout,
    mesh: Mesh | None,
    traced: bool,
    as_it_came: Callable[[], jax.Array],
) -> Resident:
    """The rows as blocks. Padding rows have weight zero and a valid label.

    `as_it_came` gives x once it is `placed`, which all precisions share.
    """
    x, y, weight, offset = batch
    n = y.shape[0]
    shape = (layout.n_blocks * meshes.n_local_devices(mesh), layout.block_rows)
    lined, source = partial(pad_lines, layout=layout, dtype=dtype, mesh=mesh), None
    if layout.in_place:
        if x.dtype.itemsize > dtype.itemsize:  # it must be shifted before it is narrowed
            source, shift = placed(_narrowed(x, shift, dtype), layout, mesh), 0 * shift
        else:
            source = as_it_came()
        own = np.arange(layout.n_blocks * layout.block_rows, dtype=np.int32)
        x = np.resize(own, shape)
    elif sparse.issparse(x):
        x = _stack_sparse(x, shift, dtype, shape, mesh)
    elif is_bcoo(x):
        if mesh is not None:
            raise ValueError("A traced BCOO matrix cannot be sharded. Pass it outside jit.")
        x = jax.tree.map(lambda a: a[None], from_traced_bcoo(x, dtype))
        x = replace(x, shape=(layout.block_rows, x.shape[1]), row_start=None)
    else:
        x = pad(x, shape, dtype, shift=shift)
    y = lined(y, fill=1 / y.shape[1] if y.ndim == 2 else 0)
    weight = lined(np.ones(n, dtype) if weight is None else weight)
    blocks = Batch(x, y, weight, None if offset is None else lined(offset))
    # jit moves small arrays more cheaply itself.
    small = mesh is None and sum(a.size for a in jax.tree.leaves(blocks)) <= SMALL_ENTRIES
    blocks = blocks if traced or small else meshes.share_out(blocks, mesh)
    left = shift.astype(dtype) if layout.in_place and shift.any() else None
    return Resident(blocks, np.ones(len(shift), dtype), layout.slab_blocks, mesh, source, left)


def _narrowed(x: Matrix, shift: np.ndarray, dtype: np.dtype) -> Matrix:
    if isinstance(x, np.ndarray):
        return pad(x, (1, len(x)), dtype, shift=shift)[0]
    with jax.enable_x64(True):
        return _shifted_on_device(x, shift, dtype)


@partial(jax.jit, static_argnums=2)
def _shifted_on_device(x: jax.Array, shift: jax.Array, dtype: np.dtype) -> jax.Array:
    return (x - shift).astype(dtype)


def pad_lines(
    values: Matrix, layout: Layout, dtype: np.dtype, mesh: Mesh | None, fill: float = 0
) -> Matrix:
    """What goes with the rows of x, in the same blocks."""
    count = meshes.n_local_devices(mesh)
    if not layout.in_place or count == 1:
        return pad(values, (layout.n_blocks * count, layout.block_rows), dtype, fill)
    parts = np.split(np.asarray(values), np.arange(1, count) * layout.device_rows)
    return np.concatenate([pad(part, layout[:2], dtype, fill) for part in parts])


def pad(
    values: Matrix, shape: tuple, dtype: np.dtype, fill: float = 0, shift: Matrix = None
) -> Matrix:
    """`values - shift`, with its rows padded and folded into `shape`."""
    n, size = len(values), shape[0] * shape[1]
    if has_tracer(values) or _on_one_accelerator(values):
        values = jnp.asarray(values, dtype) - (0 if shift is None else jnp.asarray(shift, dtype))
        widths = [(0, size - n)] + [(0, 0)] * (values.ndim - 1)
        return jnp.pad(values, widths, constant_values=fill).reshape(*shape, *values.shape[1:])
    values = np.asarray(values)
    padded = _aligned((size, *values.shape[1:]), dtype)
    padded[n:] = fill
    shifted = shift is not None and shift.any()
    if shifted and np.can_cast(values.dtype, dtype) and values.dtype.kind == "f":
        shift = shift.astype(dtype)  # exact, as it is made of the data's own values

    def copy(part: slice) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # the solver reports what is not finite
            if shifted:
                np.subtract(values[part], shift, out=padded[part], casting="unsafe")
            else:
                padded[part] = values[part]

    if padded.nbytes < THREADED_BYTES:
        copy(slice(n))
    else:  # most of the time goes to page faults, which threads take in parallel
        with own_threads():
            count = n_threads()
            in_threads(copy, [slice(n * i // count, n * (i + 1) // count) for i in range(count)])
    return padded.reshape(*shape, *values.shape[1:])


def _on_one_accelerator(values: Matrix) -> bool:
    found = values.devices() if isinstance(values, jax.Array) else ()
    return len(found) == 1 and not profile_of(next(iter(found))).cached


def _aligned(shape: tuple, dtype: np.dtype) -> np.ndarray:
    """JAX on a CPU adopts a buffer on a 64-byte boundary instead of copying it."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def split_csr(x: Matrix, n_parts: int, part_rows: int) -> list:
    """Consecutive parts of a CSR matrix, each padded with empty rows to `part_rows`."""
    parts = []
    for start in range(0, n_parts * part_rows, part_rows):
        bounds = x.indptr[np.minimum(np.arange(start, start + part_rows + 1), x.shape[0])]
        entries = slice(bounds[0], bounds[-1])
        arrays = (x.data[entries], x.indices[entries], bounds - bounds[0])
        parts.append(sparse.csr_array(arrays, shape=(part_rows, x.shape[1])))
    return parts


def shifted_csr(x: Matrix, shift: Matrix) -> Matrix:
    if not shift.any():
        return x
    return sparse.csr_array((x.data - shift[x.indices], x.indices, x.indptr), shape=x.shape)


def _stack_sparse(
    x: Matrix, shift: Matrix, dtype: np.dtype, shape: tuple, mesh: Mesh | None
) -> Matrix:
    x = shifted_csr(x, shift)

    def stacked(parts: list) -> Matrix:
        needed = meshes.gather(mesh, max(piece_counts(part).sum() for part in parts)).max()
        pieces = [cut(part, dtype, round_up(int(needed))) for part in parts]
        return jax.tree.map(lambda *a: a[0][None] if len(a) == 1 else np.stack(a), *pieces)

    parts = split_csr(x, *shape)
    by_column = stacked([part.tocsc() for part in parts])
    return SparseMatrix(stacked(parts), by_column, None, (shape[1], x.shape[1]), 0)
