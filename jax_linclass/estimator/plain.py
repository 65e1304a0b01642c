"""`LogisticRegression`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

from jax_linclass.core.losses import n_logits
from jax_linclass.core.model import Params
from jax_linclass.estimator.base import L1_RATIOS, LinearClassifier, given, inverse
from jax_linclass.estimator.scoring import check_routed, is_routing
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Features, Numbers
from jax_linclass.output.progress import progress_bar
from jax_linclass.runtime.explicit import on_any_mesh
from jax_linclass.solver.result import Fit
from jax_linclass.solver.solve import Start


class LogisticRegression(LinearClassifier):
    """scikit-learn's estimator, with its arguments and attributes, fitted to the optimum.

    `solver`, `dual`, `intercept_scaling`, `random_state` and `n_jobs` are accepted and have no
    effect. `alpha` is 1 / C. `verbose=1` shows a progress bar. `coef_` is (k, d) and
    `intercept_` is (k,).

    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict | str | None = None,
        random_state: object = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    @with_callbacks
    @on_any_mesh
    def fit(
        self, X: Features, y: Numbers, sample_weight: Numbers | None = None, **params: Any
    ) -> Self:
        """Fit X (n, d) to labels y (n,) of any type. Callbacks may request `params`."""
        check_routed(params)
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError('penalty="elasticnet" needs an l1_ratio from 0 to 1.')
        l1_ratio = L1_RATIOS.get(self.penalty, self.l1_ratio or 0.0)
        training, init = self._open(X, y, sample_weight), None
        shape = n_logits(len(self.classes_)), self.n_features_in_
        if self.warm_start and hasattr(self, "coef_") and self.coef_.shape == shape:
            init = Params(checks.as_numbers("coef_", self.coef_).T, self.intercept_)
        if self.alpha != 1 and given(self.C) not in (None, 1):
            raise ValueError("Set C or alpha, which is 1 / C, but not both.")
        c = inverse(self.alpha) if given(self.C) in (None, 1) else self.C
        if self.penalty is None and c not in (1, np.inf):
            warnings.warn("Setting penalty=None will ignore the C and l1_ratio.", stacklevel=2)
        if self.l1_ratio and self.l1_ratio != l1_ratio:
            warnings.warn(
                f"penalty={self.penalty} overrules l1_ratio={self.l1_ratio}.", stacklevel=2
            )
        c = np.inf if self.penalty is None else c
        context = self._init_callback_context(max_subtasks=None)
        shown, last = {"estimator": self, "X": X, "y": y}, None
        begin, end = (
            {**shown, "metadata": m} for m in self._for_callbacks(training.sample_weight, params)
        )
        context.call_on_fit_task_begin(**begin)

        def report(step: Fit) -> None:
            """An iteration runs from one point that is reported to the next."""
            nonlocal last
            bar.iteration(int(step.n_iter), float(step.objective), float(step.gap))
            start, last = last, step
            if start is not None and step.n_iter > start.n_iter:
                task = context.subcontext(task_name="iteration")
                task.call_on_fit_task_begin(**begin, reconstruction_attributes=_attributes(start))
                if task.call_on_fit_task_end(**end, reconstruction_attributes=_attributes(step)):
                    raise _Stopped(step)

        with progress_bar("Fitting", shown=bool(self.verbose)) as bar:
            watch = report if self.verbose or hasattr(self, "_skl_callbacks") else None
            try:
                result = self._solve(training, c, l1_ratio, Start(init), report=watch).fit
            except _Stopped as stopped:
                result = stopped.args[0]
        self.n_iter_ = np.array([max(result.n_iter, min(self.max_iter, 1))], np.int32)
        self._keep(result.params)._result = result
        context.call_on_fit_task_end(**end, reconstruction_attributes={})
        return self

    def get_metadata_routing(self) -> Any:
        """From scikit-learn 1.10, callbacks can request metadata."""
        if not hasattr(self, "_add_callback_routing"):
            return super().get_metadata_routing()
        return self._add_callback_routing(MetadataRouter(owner=self).add_self_request(self))

    def _for_callbacks(self, weight: np.ndarray | None, params: dict) -> tuple[Any, Any]:
        """The metadata for the beginning of a task, and for its end."""
        params = params if weight is None else {"sample_weight": weight, **params}
        if not (params and is_routing() and hasattr(self, "_add_callback_routing")):
            return params or None, params or None
        routed = process_routing(self, "fit", **params).callback
        return routed.on_fit_task_begin, routed.on_fit_task_end


def _attributes(step: Fit) -> dict[str, Any]:
    return {"coef_": step.params.w.T, "intercept_": step.params.b}


class _Stopped(Exception):
    """A callback has asked to keep the model as it stands."""
