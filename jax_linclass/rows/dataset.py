"""A user's data, checked once, with what is known of it before any device sees it."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from jax_linclass.core.losses import n_logits
from jax_linclass.inputs import checks, frames, sources
from jax_linclass.inputs.batch import Batch, Chunks, Matrix, own_rows
from jax_linclass.rows import room, staging
from jax_linclass.rows.block import Labelled
from jax_linclass.rows.device import DeviceRows
from jax_linclass.rows.host import HostRows, host_rows
from jax_linclass.rows.resident import Resident
from jax_linclass.rows.streamed import StreamedRows
from jax_linclass.runtime import meshes
from jax_linclass.runtime.profile import HOST, Profile, device_for, profile_of
from jax_linclass.runtime.tracing import exact_arithmetic, has_tracer


@dataclass(frozen=True)
class Dataset:
    chunks: Chunks  # this process's rows; one chunk unless streamed
    streamed: bool
    traced: bool
    mesh: Mesh | None
    n_rows: int
    most_rows: int  # in any one process or chunk
    n_features: int
    n_classes: int
    entries_per_row: float | None  # None if dense
    dtype: np.dtype
    shift: Matrix  # (d,), taken from x on its way to the device
    layout: staging.Layout | None = None  # on a device
    profile: Profile = HOST
    device: jax.Device | None = None  # or the first of the mesh's
    n_chunks: int = 1
    names: list[str] | None = None  # of the columns

    @property
    def on_numpy(self) -> bool:
        return self.layout is None

    @property
    def k(self) -> int:
        return n_logits(self.n_classes)

    def on_device(self, exact: bool = False) -> "Dataset":
        """The same data for XLA. With `exact`, rows are not padded so as to share compiled code."""
        x = None if self.streamed else next(self.chunks()).x
        profile = profile_of(device := device_for(x, self.mesh))
        n = -(-self.most_rows // meshes.n_local_devices(self.mesh))
        shape = n, self.n_features, self.k, self.entries_per_row is not None
        resident = not (self.traced or self.streamed)
        in_place = resident and staging.stays_in_place(x, profile, self.mesh)
        layout = staging.choose_layout(*shape, profile, exact or in_place or not resident)
        layout = layout._replace(in_place=in_place)
        return replace(self, profile=profile, device=device, layout=layout)

    def is_too_large(self, copies: float) -> bool:
        """Whether so many copies of x outgrow the devices, and it could be kept from them."""
        if self.streamed or self.traced or meshes.spans_processes(self.mesh):
            return False
        return room.is_too_large(next(self.chunks()).x, copies, self.mesh)

    def as_stream(self) -> "Dataset":
        """The same rows, a chunk at a time."""
        whole = next(self.chunks())
        size = min(sources.chunk_rows(whole.x), self.n_rows)
        chunks, count = sources.open_stream(*whole), -(-self.n_rows // size)
        return replace(self, chunks=chunks, streamed=True, most_rows=size, n_chunks=count)

    def on_host(self) -> "Dataset":
        """The same data for NumPy."""
        if meshes.spans_processes(self.mesh):
            raise ValueError(
                "This needs float64, which these devices lack, so it needs one process."
            )
        return replace(self, profile=HOST, device=None, layout=None, mesh=None)

    def with_x(self, x: Matrix, shift: Matrix) -> "Dataset":
        """The same rows, with other columns."""
        batch, stored = next(self.chunks())._replace(x=x), _entries(x)
        return replace(
            self,
            chunks=lambda: iter([batch]),
            n_features=x.shape[1],
            entries_per_row=stored and stored / self.n_rows,
            dtype=checks.float_dtype(x),
            shift=shift,
            names=None,
        )

    def rows(self, dtype: np.dtype, copies: bool = True) -> HostRows | DeviceRows | StreamedRows:
        """For the eager loop, not yet scaled. `copies` is whether it would pay NumPy to cast x."""
        if self.streamed:
            return StreamedRows(self.chunks, lambda batch: self._staged(batch, dtype, False))
        return self._staged(next(self.chunks()), dtype, copies)

    def _staged(self, batch: Batch, dtype: np.dtype, copies: bool) -> HostRows | DeviceRows:
        if self.on_numpy:
            return host_rows(batch, self.shift, dtype, self.k, copies)
        shared = self.profile.cached and self.mesh is None and not self.streamed
        host = host_rows(batch, self.shift, dtype, self.k, False) if shared else None
        with exact_arithmetic(dtype == np.float64), jax.default_device(self.device):
            return DeviceRows(self.resident(batch, dtype), self.profile, host)

    @cached_property
    def _placed_x(self) -> jax.Array:
        assert self.layout is not None
        return staging.placed(next(self.chunks()).x, self.layout, self.mesh)

    def resident(self, batch: Batch, dtype: np.dtype) -> Resident:
        assert self.layout is not None
        where = self.layout, self.mesh, self.traced
        return staging.stage(batch, self.shift, dtype, *where, lambda: self._placed_x)

    def reweighted(self, rows: Matrix, weights: Matrix) -> Matrix:
        """The rows with `weights`, which may be `Labelled`, in place of their own, unless None."""
        if weights is None:
            return rows
        lines = weights if isinstance(weights, Labelled) else Labelled(weights)
        if isinstance(rows, HostRows):
            return rows.reweighted(lines)
        if isinstance(rows, DeviceRows):
            host = rows.host and rows.host.reweighted(lines)
            with exact_arithmetic(rows.resident.unit.dtype == np.float64):
                return replace(rows, resident=self.reweighted(rows.resident, lines), host=host)

        def staged(part: Matrix) -> Matrix:
            assert self.layout is not None
            padded = staging.pad_lines(part, self.layout, rows.unit.dtype, self.mesh)
            return padded if self.traced else meshes.share_out(padded, self.mesh)

        y = rows.blocks.y if lines.y is None else staged(lines.y)
        return replace(rows, blocks=rows.blocks._replace(y=y, sample_weight=staged(lines.weight)))

    def row_weights(self) -> Matrix:
        """The weights of this process's rows, which must be in memory."""
        _, y, weight, _ = next(self.chunks())
        if weight is None:
            return np.ones(len(y))
        return weight if has_tracer(weight) else np.asarray(weight, np.float64)

    def find_bad_value(self) -> None:
        """Raise for the first NaN or infinity in x, or if no row has weight."""
        first_row, weight = 0, 0.0
        for batch in self.chunks():
            checks.check_finite("x", batch.x, first_row, self.names)
            first_row += batch.x.shape[0]
            weight += 1 if batch.sample_weight is None else float(batch.sample_weight.max())
        checks.check_some_weight(meshes.gather(self.mesh, weight).sum())


def open_dataset(
    batch: Batch, n_classes: int | None, mesh: Mesh | None, bias: bool, traced: bool
) -> Dataset:
    """Check the data, and lay it out for NumPy. Without a bias nothing can absorb a shift."""
    mesh = meshes.choose_mesh(mesh, batch.x)
    if sources.is_stream(batch.x, batch.y) and not (traced and batch.y is not None):
        if traced or meshes.spans_processes(mesh):
            raise ValueError("Batches can be streamed only outside jit and vmap, by one process.")
        return _open_stream(sources.open_stream(*batch), n_classes, mesh, bias)

    names, given = frames.column_names(batch.x), n_classes is not None
    batch = checks.as_batch(*batch)
    if not has_tracer(batch):
        batch = own_rows(batch)
    n, d = batch.x.shape
    n_classes = checks.check_batch(batch, n_classes)
    shift = staging.choose_shift(batch) if bias else np.zeros(d)
    entries = _entries(batch.x)
    sizes = meshes.gather(mesh, [n, d, n_classes, -1 if entries is None else entries])
    if meshes.spans_processes(mesh):
        if (sizes[:, 1] != d).any():
            raise ValueError(f"The processes hold different numbers of columns: {sizes[:, 1]}.")
        shift = _common_shift(meshes.gather(mesh, shift), entries is not None)
    n_classes = int(sizes[:, 2].max())
    if not given:
        used = checks.classes_used(batch.y, n_classes)
        checks.check_no_class_skipped(meshes.gather(mesh, used).max(axis=0))
    _check_offset(batch, n_classes)
    return Dataset(
        chunks=lambda: iter([batch]),
        streamed=False,
        traced=traced,
        mesh=mesh,
        n_rows=int(sizes[:, 0].sum()),
        n_features=d,
        n_classes=n_classes,
        entries_per_row=None if entries is None else sizes[:, 3].sum() / sizes[:, 0].sum(),
        dtype=checks.float_dtype(batch.x),
        shift=shift,
        most_rows=int(sizes[:, 0].max()),
        names=names,
    )


def _open_stream(chunks: Chunks, n_classes: int | None, mesh: Mesh | None, bias: bool) -> Dataset:
    n_rows, counted, entries, dtype, shifts = 0, 2, 0, np.dtype(np.float32), []
    used = np.zeros(checks.MAX_CLASSES, bool)
    for batch in chunks():
        counted = max(counted, checks.check_batch(batch, n_classes, n_rows))
        if n_classes is None:
            labels = np.arange(counted) if batch.y.ndim == 2 else np.ceil(batch.y).astype(np.intp)
            used[labels] = True
        if not n_rows:
            first = batch
        n_rows += batch.x.shape[0]
        entries += _entries(batch.x) or 0
        dtype = np.promote_types(dtype, checks.float_dtype(batch.x))
        shifts.append(staging.choose_shift(batch) if bias else np.zeros(batch.x.shape[1]))
    checks.check_no_class_skipped(used[:counted])
    _check_offset(first, counted)
    is_sparse = sparse.issparse(first.x)
    return Dataset(
        chunks=chunks,
        streamed=True,
        traced=False,
        mesh=mesh,
        n_rows=n_rows,
        n_features=first.x.shape[1],
        n_classes=counted,
        entries_per_row=entries / n_rows if is_sparse else None,
        dtype=dtype,
        shift=_common_shift(np.array(shifts), is_sparse),
        most_rows=first.x.shape[0],
        n_chunks=len(shifts),
    )


def _entries(x: Matrix) -> int | None:
    return x.nnz if sparse.issparse(x) else x.nse if checks.is_bcoo(x) else None


def _common_shift(shifts: np.ndarray, is_sparse: bool) -> np.ndarray:
    """One shift for all parts of the data. A sparse column needs to be full in every part."""
    median = np.sort(shifts, axis=0)[len(shifts) // 2]
    return np.where(shifts.all(axis=0), median, 0) if is_sparse else median


def _check_offset(batch: Batch, n_classes: int) -> None:
    k = n_logits(n_classes)
    if batch.offset is not None and batch.offset.shape[1] != k:
        raise ValueError(
            f"With {n_classes} classes offset needs {k} column(s), not {batch.offset.shape[1]}."
        )
