"""`LogisticRegressionCV`."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.callback import CallbackContext, with_callbacks
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from jax_linclass.core.model import Params
from jax_linclass.estimator.base import L1_RATIOS, LinearClassifier, Training, given, inverse
from jax_linclass.estimator.plain import LogisticRegression
from jax_linclass.estimator.scoring import check_routed, is_routing, make_scorer, metadata_for
from jax_linclass.functions.scores import ABSENT_BIAS, is_absent
from jax_linclass.inputs.batch import Features, Matrix, Numbers
from jax_linclass.inputs.names import check_one_order
from jax_linclass.output.progress import progress_bar
from jax_linclass.runtime.explicit import on_any_mesh
from jax_linclass.solver.solve import Start

USUAL_FOLDS = 5


class LogisticRegressionCV(LinearClassifier):
    """scikit-learn 1.9's estimator that chooses C and `l1_ratio` by cross-validation.

    It has the same arguments, defaults and attributes: `scoring=None` is accuracy, and
    `use_legacy_attributes=False` gives `scores_` as (folds, l1_ratios, Cs).

    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> LogisticRegressionCV(Cs=[1e-6, 10.0], scoring="neg_log_loss").fit(x, x[:, 0] > 0).C_
    array([10.])
    """

    # It is for the splitter and the scorer to request these.
    __metadata_request__fit: ClassVar = {"groups": UNUSED}
    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}

    C_: Any
    l1_ratio_: Any

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: dict | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: object = None,
        use_legacy_attributes: bool = True,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    @with_callbacks
    @on_any_mesh
    def fit(
        self,
        X: Features,
        y: Numbers,
        sample_weight: Numbers | None = None,
        groups: Numbers | None = None,
        **params: Any,
    ) -> Self:
        """Fit X (n, d) to labels y (n,) of any type. `groups` (n,) goes to the splitter, and any
        `params` to a scorer that has requested them."""
        check_routed(params)
        check_one_order((X, groups))
        self.Cs_ = self._grid()
        has_ratios = given(self.l1_ratios) is not None and self.penalty not in L1_RATIOS
        if self.penalty == "elasticnet" and not has_ratios:
            raise ValueError('penalty="elasticnet" needs l1_ratios, each from 0 to 1.')
        ratios = np.array(
            self.l1_ratios if has_ratios else [L1_RATIOS.get(self.penalty, 0.0)], float
        )
        if not (len(self.Cs_) and len(ratios)):
            raise ValueError("Cs and l1_ratios must not be empty.")
        training = self._open(X, y, sample_weight, len(self.Cs_) * USUAL_FOLDS)
        context = self._init_callback_context(max_subtasks=None)
        context.call_on_fit_task_begin(estimator=self, X=X, y=y)
        metadata = {"sample_weight": training.sample_weight, "groups": groups, **params}
        scores, coefs, n_iter = self._search(training, ratios, metadata, context)

        ranks = np.nan_to_num(scores)  # a fold that has no score, such as AUC, has no say
        if self.refit:
            ratio, c = np.unravel_index(ranks.sum(axis=0).argmax(), scores.shape[1:])
            self._result = self._solve(training, self.Cs_[c], ratios[ratio], Start()).fit
            self._keep(self._result.params)
        else:
            best = ranks.reshape(len(scores), -1).argmax(axis=1)
            ratio, c = np.unravel_index(best, scores.shape[1:])
            self._keep(self._unpack(_average(coefs[np.arange(len(scores)), ratio, c])))
        self.C_, self.l1_ratio_ = float(np.mean(self.Cs_[c])), float(np.mean(ratios[ratio]))
        self.l1_ratios_, self.scores_, self.n_iter_ = ratios, scores, n_iter
        self.coefs_paths_ = coefs if self.fit_intercept else coefs[..., :-1]
        self.alphas_, self.alpha_ = inverse(self.Cs_), float(inverse(self.C_))
        if self.use_legacy_attributes and self.use_legacy_attributes != "deprecated":
            self._use_legacy_shapes(has_ratios)
        context.call_on_fit_task_end(estimator=self, X=X, y=y, reconstruction_attributes={})
        return self

    def score(
        self, X: Features, y: Numbers, sample_weight: Numbers | None = None, **params: Any
    ) -> float:
        """The score that `scoring` names."""
        check_routed(params)
        check_is_fitted(self, "coef_")
        scorer = make_scorer(given(self.scoring) or get_scorer("accuracy"), self.classes_)
        metadata = params if sample_weight is None else {"sample_weight": sample_weight, **params}
        if is_routing():
            self.get_metadata_routing().validate_metadata(method="score", params=metadata)
        return scorer(self, X, y, **metadata_for(scorer, metadata))

    def get_metadata_routing(self) -> MetadataRouter:
        """So that a pipeline or a search hands on what the splitter and the scorer request."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        scoring = MethodMapping().add(caller="fit", callee="score")
        router = MetadataRouter(owner=self).add_self_request(self)
        router = router.add(splitter=self.cv, method_mapping=splitting)
        scorer = get_scorer(given(self.scoring) or "accuracy")
        return router.add(scorer=scorer, method_mapping=scoring.add(caller="score", callee="score"))

    def _grid(self) -> np.ndarray:
        """The values of C, from `Cs` or from `alphas`, whichever is not at its default."""
        cs, alphas = (None if np.array_equal(g, 10) else g for g in (given(self.Cs), self.alphas))
        if cs is not None and alphas is not None:
            raise ValueError("Set Cs or alphas, which are 1 / Cs, but not both.")
        grid = next(g for g in (cs, alphas, 10) if g is not None)
        if np.ndim(grid) == 0:
            return np.logspace(-4, 4, grid)
        return inverse(grid) if cs is None else np.array(grid, float)

    def _search(
        self, training: Training, ratios: np.ndarray, metadata: dict, context: CallbackContext
    ) -> tuple:
        """Scores, coefficients and iteration counts, each led by (folds, l1_ratios, Cs)."""
        x, task, _, weight = training
        codes = next(task.data.chunks()).y
        labels = self.classes_[codes]
        splitter = check_cv(self.cv, labels, classifier=True)
        folds = list(splitter.split(x, labels, metadata["groups"]))
        shape = len(folds), len(ratios), len(self.Cs_)
        scores, n_iter, coefs = np.empty(shape), np.empty(shape, np.int32), {}
        scorer, candidate = make_scorer(given(self.scoring), self.classes_), LogisticRegression()
        requested = metadata_for(scorer, metadata)
        candidate.classes_, candidate.n_features_in_ = self.classes_, self.n_features_in_
        with progress_bar("Cross-validating", shown=bool(self.verbose)) as bar:
            for fold, ratio in np.ndindex(shape[:2]):
                train, test = (np.arange(len(labels))[rows] for rows in folds[fold])
                weights = np.bincount(train, minlength=len(labels)) * weight
                scored = {name: _safe_indexing(a, test) for name, a in requested.items()}
                warm, candidate.l1_ratio = Start(), ratios[ratio]
                trained = np.unique(codes[weights > 0])
                for c in np.argsort(self.Cs_):
                    place, subtask = (fold, ratio, c), context.subcontext(task_name="fold and C")
                    subtask.call_on_fit_task_begin(estimator=self)
                    if len(trained) == 1:
                        init, steps = self._certain_of(trained[0]), 0
                    else:
                        result, warm, _ = self._solve(
                            training, self.Cs_[c], ratios[ratio], warm, weights
                        )
                        init, steps = result.params, int(result.n_iter)
                    coefs[place], n_iter[place] = np.c_[init.w.T, init.b], max(steps, 1)
                    bar.count(len(coefs), scores.size)
                    subtask.call_on_fit_task_end(estimator=self)
                for c, value in enumerate(self.Cs_):
                    candidate._keep(self._unpack(coefs[fold, ratio, c]))
                    candidate.C, candidate.alpha = value, inverse(value)
                    scores[fold, ratio, c] = scorer(candidate, x[test], labels[test], **scored)
        stacked = np.array([coefs[place] for place in np.ndindex(shape)])
        return scores, stacked.reshape(*shape, *stacked.shape[1:]), n_iter

    def _certain_of(self, code: int) -> Params:
        """The limit of a fit to rows that all have one class."""
        b = np.where(np.arange(len(self.classes_)) == code, 0, ABSENT_BIAS)
        b = np.diff(b) if len(b) == 2 else b
        return self._unpack(np.c_[np.zeros((len(b), self.n_features_in_)), b])

    @staticmethod
    def _unpack(coef: Matrix) -> Params:
        return Params(coef[:, :-1].T, coef[:, -1])

    def _use_legacy_shapes(self, has_ratios: bool) -> None:
        """Per class, with Cs before l1_ratios, and no axis for ratios that were not given."""

        def reordered(values: np.ndarray) -> np.ndarray:
            return values.swapaxes(1, 2) if has_ratios else values[:, 0]

        classes = self.classes_[-len(self.intercept_) :]
        paths, scores = reordered(self.coefs_paths_), reordered(self.scores_)
        self.coefs_paths_ = {label: paths[..., i, :] for i, label in enumerate(classes)}
        self.scores_ = dict.fromkeys(classes, scores)
        self.n_iter_ = reordered(self.n_iter_)[None]
        self.C_ = np.full(len(classes), self.C_)
        self.l1_ratio_ = np.full(len(classes), self.l1_ratio_)
        self.l1_ratios_ = self.l1_ratios_ if has_ratios else np.array([None])


def _average(coefs: Matrix) -> np.ndarray:
    """Over the folds that saw every class or, failing those, each class over those that saw it."""
    seen = ~is_absent(-abs(coefs[..., -1:]))
    complete = seen.all(axis=1, keepdims=True)
    used = complete if complete.any() else seen
    return (coefs * used).sum(axis=0) / np.maximum(used.sum(axis=0), 1)
