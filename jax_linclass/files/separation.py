"""Saying which terms separate the classes, in the words of the user's table."""

import numpy as np
from scipy import sparse

from jax_linclass.files.features.encoding import Category, Feature
from jax_linclass.files.spool import Spool
from jax_linclass.solver.result import SeparationError


def explained(error: SeparationError, rows: Spool, features: list[Feature]) -> SeparationError:
    """A level that lacks a class is the cause. If it is the reference, which has no column, the
    solver can only name all the others."""
    n_classes = 1 + max(int(batch.y.max()) for batch in rows)
    by_term, totals = np.zeros((sum(f.width for f in features), n_classes)), np.zeros(n_classes)
    for x, y, *_ in rows:
        members = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y)), (len(y), n_classes))
        by_term += (sparse.csr_array(x).T @ members).toarray()
        totals += members.sum(axis=0)
    levels, terms, start = [], [], 0
    for feature in features:
        own, start = by_term[start : start + feature.width], start + feature.width
        terms += feature.terms
        if isinstance(feature, Category):
            own = np.vstack([totals - own.sum(axis=0), own]) if feature.reference else own
            lacking = ((own == 0) & (totals > 0)).any(axis=1) & own.any(axis=1)
            levels += [f"{feature.name}={feature.labels[i]}" for i in np.flatnonzero(lacking)]
    return SeparationError(levels or [terms[column] for column in error.columns])
