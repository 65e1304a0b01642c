"""vmap for NumPy: an array that hides a leading axis of lanes, so that code for one runs for all.

Python's cost for each operation is then paid once, and lanes share their matrix products.
Whatever has no rule here is done a lane at a time.
"""

from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


class Lanes(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("values",)

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    shape = property(lambda self: self.values.shape[1:])
    ndim = property(lambda self: self.values.ndim - 1)
    size = property(lambda self: self.values[0].size)
    dtype = property(lambda self: self.values.dtype)
    T = property(lambda self: self.transpose(*range(self.ndim)[::-1]))

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self, *_: object, **__: object) -> Any:
        raise TypeError("Lanes have no single value.")

    __array__ = __bool__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **_: object) -> "Lanes":
        """`a += b` makes a new array, as in JAX."""
        return _matmul(*args) if ufunc is np.matmul else Lanes(ufunc(*_aligned(args)))

    def __array_function__(self, fn: Callable, _: object, args: tuple, keywords: dict) -> Any:
        if fn in (np.where, np.clip) or fn in (np.zeros_like, np.ones_like, np.full_like):
            return Lanes(fn(*_aligned(args), **keywords))
        if fn in (np.concatenate, np.stack):
            parts = [spread(part, len(self.values)).values for part in args[0]]
            return Lanes(fn(parts, axis=_shifted(keywords.get("axis", 0))))
        if fn in (np.sum, np.diagonal):
            return getattr(self, fn.__name__)(**keywords)
        return by_lane(partial(fn, **keywords), *args)

    def __getitem__(self, index: Any) -> "Lanes":
        index = index if type(index) is tuple else (index,)
        if not any(isinstance(part, Lanes) for part in index):
            return Lanes(self.values[:, *index])
        if len(index) == 1:
            return Lanes(self.values[_each_lane(index[0]), index[0].values])
        return by_lane(lambda values, *parts: values[parts], self, *index)

    def _reduced(self, name: str, axis: int | None = None, **keywords: Any) -> "Lanes":
        values = self.ravel().values if axis is None else self.values
        return Lanes(getattr(values, name)(axis=_shifted(axis or 0), **keywords))

    sum, mean, max, min, any, all, argmin, argmax = map(
        partial(partialmethod, _reduced),
        ("sum", "mean", "max", "min", "any", "all", "argmin", "argmax"),
    )

    def astype(self, dtype: np.dtype) -> "Lanes":
        return Lanes(self.values.astype(dtype))

    def copy(self) -> "Lanes":
        return Lanes(self.values.copy())

    def reshape(self, *shape: Any) -> "Lanes":
        shape = shape[0] if isinstance(shape[0], tuple) else shape
        return Lanes(self.values.reshape(len(self.values), *shape))

    def ravel(self) -> "Lanes":
        return self.reshape(-1)

    def transpose(self, *axes: int) -> "Lanes":
        return Lanes(self.values.transpose(0, *map(_shifted, axes)))

    def swapaxes(self, one: int, other: int) -> "Lanes":
        return Lanes(self.values.swapaxes(_shifted(one), _shifted(other)))

    def diagonal(self, axis1: int = 0, axis2: int = 1) -> "Lanes":
        return Lanes(self.values.diagonal(0, _shifted(axis1), _shifted(axis2)))


def spread(values: Any, count: int) -> Any:
    """The same in every lane, with no copy."""
    if isinstance(values, Lanes):
        return values
    return Lanes(np.broadcast_to(values, (count, *np.shape(values))))


def by_lane(fn: Callable[..., T], *args: Any, mapper: Callable = map) -> T:
    """`fn` on each lane of its arguments in turn, or just `fn` if they have no lanes."""
    leaves, structure = jax.tree.flatten(args)
    if not (count := next((len(leaf.values) for leaf in leaves if isinstance(leaf, Lanes)), 0)):
        return fn(*args)

    def one(lane: int) -> T:
        own = [leaf.values[lane] if isinstance(leaf, Lanes) else leaf for leaf in leaves]
        return fn(*jax.tree.unflatten(structure, own))

    return jax.tree.map(lambda *parts: Lanes(np.array(parts)), *mapper(one, range(count)))


def as_lines(product: Callable[[np.ndarray], np.ndarray], lines: Lanes) -> Lanes:
    """A `product` that treats each line of a matrix alike, for all lanes' lines at once."""
    result = product(lines.values.reshape(-1, lines.shape[-1]))
    return Lanes(result.reshape(*lines.values.shape[:-1], -1))


def with_entries(values: Any, index: Any, new: Any) -> Lanes:
    """`values` with `new` at `index`, where any of the three has lanes."""
    index = index if type(index) is tuple else (index,)
    count = next(len(a.values) for a in (values, new, *index) if isinstance(a, Lanes))
    changed = spread(values, count).values.copy()
    if len(index) == 1 and isinstance(index[0], Lanes):
        places: tuple = _each_lane(index[0]), index[0].values
    elif any(isinstance(part, Lanes) for part in index):
        for lane, (line, value) in enumerate(zip(changed, spread(new, count).values)):
            line[tuple(p.values[lane] if isinstance(p, Lanes) else p for p in index)] = value
        return Lanes(changed)
    else:
        places = slice(None), *index
    changed[places] = _aligned((new, Lanes(changed[places])))[0]
    return Lanes(changed)


def _each_lane(index: Lanes) -> np.ndarray:
    return np.arange(len(index.values)).reshape(-1, *[1] * index.ndim)


def _shifted(axis: int) -> int:
    return axis + (axis >= 0)


def _aligned(args: tuple) -> list:
    """Plain arrays that broadcast as the arguments of one lane would."""
    ranks = [a.values.ndim - 1 if type(a) is Lanes else getattr(a, "ndim", 0) for a in args]
    most = max(ranks)
    return [
        a
        if type(a) is not Lanes
        else a.values
        if rank == most
        else a.values[:, *[None] * (most - rank)]
        for a, rank in zip(args, ranks)
    ]


def _matmul(a: Any, b: Any) -> Lanes:
    if not isinstance(b, Lanes) and b.ndim == 2:
        return as_lines(lambda lines: lines @ b, a)
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return _matmul(a[None], b)[..., 0, :]
    return Lanes(np.matmul(*_aligned((a, b))))
