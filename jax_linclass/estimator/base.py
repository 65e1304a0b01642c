"""What both estimators share: labels, weights and C going in, and predictions coming out."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_scalar, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jax_linclass.core import losses
from jax_linclass.core.arrays import log_softmax, softmax
from jax_linclass.core.model import Params, logits
from jax_linclass.inputs import checks, frames
from jax_linclass.inputs.batch import Batch, Features, Matrix
from jax_linclass.inputs.names import check_one_order
from jax_linclass.solver.optimum import Outcome, optimum, proved
from jax_linclass.solver.result import ConvergenceError, Fit, SeparationError
from jax_linclass.solver.solve import Start
from jax_linclass.solver.task import DEFAULT_MAX_ITER, DEFAULT_TOL, Options, Task, open_task

FLOATS = [np.float64, np.float32]
L1_RATIOS = {"l1": 1.0, "l2": 0.0, None: 0.0}
AS_FLOATS = {"accept_sparse": "csr", "dtype": FLOATS}
SMALL_ENTRIES = 2**20


def given(argument: Any) -> Any:
    """scikit-learn's own defaults hold these words in place of None."""
    return None if isinstance(argument, str) and argument in ("warn", "deprecated") else argument


def inverse(strength: Matrix) -> Any:
    """C from alpha, or alpha from C."""
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(strength, float)[()]


def _is_clean(x: Matrix) -> TypeGuard[np.ndarray]:
    """Whether scikit-learn's checks would return x as it is. They cost a third of a small fit."""
    is_matrix = type(x) is np.ndarray and x.ndim == 2 and x.dtype in FLOATS
    return is_matrix and 0 < x.size < SMALL_ENTRIES and bool(np.isfinite(x).all())


class Training(NamedTuple):
    x: Matrix
    task: Task
    sample_weight: np.ndarray | None  # as it was passed
    weight: np.ndarray  # times the class weights


class LinearClassifier(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    """Predictions use NumPy: compiling for each new row count would cost more than they do."""

    coef_: Matrix
    intercept_: Matrix
    _result: Fit | None

    def decision_function(self, X: Features) -> np.ndarray:
        """The logits: (n,) for two classes, and otherwise (n, K)."""
        check_is_fitted(self, "coef_")
        x = validate_data(self, X, reset=False, skip_check_array=_is_clean(X), **AS_FLOATS)
        z = np.asarray(logits(Params(checks.as_numbers("coef_", self.coef_).T, self.intercept_), x))
        return z[:, 0] if z.shape[1] == 1 else z

    def predict(self, X: Features) -> np.ndarray:
        """The likeliest label, (n,). A tie goes to the first class, as in scikit-learn."""
        likeliest = losses.decision(self._class_logits(X))
        return self.classes_[likeliest]

    def predict_proba(self, X: Features) -> np.ndarray:
        """(n, K), in the order of `classes_`."""
        return np.ascontiguousarray(softmax(self._class_logits(X)).T)

    def predict_log_proba(self, X: Features) -> np.ndarray:
        """(n, K), in the order of `classes_`."""
        return np.ascontiguousarray(log_softmax(self._class_logits(X)).T)

    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix."""
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array."""
        check_is_fitted(self, "coef_")
        self.coef_ = checks.as_numbers("coef_", self.coef_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _class_logits(self, X: Features) -> Matrix:
        """(K, n)."""
        z: Matrix = np.atleast_2d(self.decision_function(X).T)
        return losses.class_logits(z)

    def _open(self, X: Features, y: Matrix, sample_weight: Matrix, n_fits: int = 1) -> Training:
        check_scalar(self.tol, "tol", Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", (int, np.integer), min_val=0)
        if self.penalty not in ("deprecated", "elasticnet", *L1_RATIOS):
            raise ValueError(f"penalty must be l1, l2, elasticnet or None, not {self.penalty!r}.")
        frames.check_large_integers(X)
        check_one_order((X, y, sample_weight))
        clean = _is_clean(X) and type(y) is np.ndarray and y.shape == X.shape[:1]
        clean = clean and y.dtype.kind in "biu" and 2 * len(np.unique(y)) <= len(y)
        x, y = validate_data(self, X, y, skip_check_array=clean, **AS_FLOATS)
        if not clean:
            check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                f"y holds only one class, {self.classes_[0]!r}. At least 2 are needed."
            )
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(y), sample_weight)
        if sample_weight is not None:
            sample_weight = check_array(
                sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            )
            checks.check_weights(checks.as_batch(x, codes, sample_weight).sample_weight)
            checks.check_some_weight(sample_weight.sum())
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        self._class_weights, self._result = np.ones(len(self.classes_)), None
        if self.class_weight is not None:
            # scikit-learn would look a label such as "1" up as the number 1, so it gets indices.
            indices, chosen = np.arange(len(self.classes_)), self.class_weight
            if isinstance(chosen, dict):
                index = dict(zip(self.classes_.tolist(), indices.tolist()))
                if set(chosen) - set(index) and set(index) - set(chosen):
                    raise ValueError(
                        f"class_weight names {list(chosen)}, but the classes are {list(index)}."
                    )
                chosen = {index[label]: chosen[label] for label in index if label in chosen}
            with np.errstate(divide="ignore"):
                by_class = compute_class_weight(
                    chosen, classes=indices, y=codes, sample_weight=weight
                )
            self._class_weights = np.nan_to_num(by_class, posinf=0)
            weight = weight * self._class_weights[codes]
        # scikit-learn's default limits would stop short of the optimum, so they stand for ours.
        tol = float(np.clip(self.tol * 1e-3, 1e-12, DEFAULT_TOL))
        max_iter = self.max_iter if self.max_iter < 100 else max(self.max_iter, DEFAULT_MAX_ITER)
        batch, options = Batch(x, codes, weight), Options(self.fit_intercept, tol, max_iter)
        task = open_task(batch, len(self.classes_), options, None, n_fits, resident=True)
        return Training(x, task, sample_weight, weight)

    def _solve(
        self,
        training: Training,
        c: float,
        l1_ratio: float,
        warm: Start,
        weights: np.ndarray | None = None,
        report: Callable[[Fit], None] | None = None,
    ) -> Outcome:
        check_scalar(
            c, "C", Real, min_val=0, include_boundaries="neither" if c != np.inf else "both"
        )
        check_scalar(l1_ratio, "l1_ratio", Real, min_val=0, max_val=1)
        strength = 1 / (c * (training.weight if weights is None else weights).sum())
        penalties = strength * (1 - l1_ratio), strength * l1_ratio
        outcome = optimum(training.task, *penalties, warm, weights, report)
        try:
            proved(training.task, outcome)
        except ConvergenceError as error:
            warnings.warn(str(error), ConvergenceWarning, stacklevel=3)
        except SeparationError as error:
            names = getattr(self, "feature_names_in_", range(self.n_features_in_))
            error.add_note("With this estimator, a penalty is a finite C.")
            error.columns = [names[column] for column in error.columns]
            raise
        return outcome

    def _as_fitted(self, batch: Batch) -> tuple[Fit, Batch]:
        """For `summary` and the rest of inference."""
        check_is_fitted(self, "coef_")
        if self._result is None:
            raise ValueError("With refit=False the model is an average, not an optimum. Refit it.")
        x = validate_data(self, batch.x, reset=False, **AS_FLOATS)
        labels = np.ravel(batch.y)
        if not np.isin(labels, self.classes_).all():
            raise ValueError(f"y must hold the labels that were fitted: {self.classes_.tolist()}.")
        rows = checks.as_batch(x, np.searchsorted(self.classes_, labels), *batch[2:])
        weight = self._class_weights[rows.y] * (
            1 if rows.sample_weight is None else rows.sample_weight
        )
        return self._result, rows._replace(sample_weight=weight)

    def _keep(self, params: Params) -> Self:
        self.coef_, self.intercept_ = np.ascontiguousarray(params.w.T), np.array(params.b)
        return self
