import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import linear_model
from sklearn.callback import FitCallback
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jax_linclass.estimator import LogisticRegression, LogisticRegressionCV
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, Y = oracle.draw(3)
EXACT = {"tol": 1e-11, "max_iter": 10_000}


@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV(Cs=2, cv=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [Y, Y % 2], ids=["softmax", "logistic"])
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "newton-cholesky", "class_weight": "balanced"},
        {"solver": "newton-cholesky", "C": np.inf, "class_weight": {0: 3}},
        {"solver": "saga", "C": 0.03, "l1_ratio": 0.5, "random_state": 0},
    ],
)
def test_same_model_as_scikit_learn(y, options):
    weight = 1 + np.arange(200) % 3
    ours = LogisticRegression(**options).fit(X, y, weight)
    peer = linear_model.LogisticRegression(**options, **EXACT).fit(X, y, weight)
    oracle.assert_close(
        (ours.coef_, ours.predict_proba(X)), (peer.coef_, peer.predict_proba(X)), 1e-5
    )
    assert ours.intercept_.shape == peer.intercept_.shape and ours.n_iter_.shape == (1,)


@pytest.mark.parametrize("y", [Y, Y % 2], ids=["softmax", "logistic"])
@pytest.mark.parametrize("legacy", [True, False])
def test_same_cross_validation_as_scikit_learn(y, legacy):
    options = {
        "Cs": [1.0, 1e-3],
        "cv": 3,
        "l1_ratios": (0,),
        "scoring": "neg_log_loss",
        "refit": legacy,
    }
    ours = LogisticRegressionCV(use_legacy_attributes=legacy, **options).fit(X, y)
    peer = linear_model.LogisticRegressionCV(
        use_legacy_attributes=legacy, solver="newton-cg", **options, **EXACT
    ).fit(X, y)
    for name in ("C_", "Cs_", "coef_", "intercept_", "scores_", "coefs_paths_", "l1_ratio_"):
        oracle.assert_close(getattr(ours, name), getattr(peer, name), 1e-5)
    assert ours.n_iter_.shape == peer.n_iter_.shape


def test_frames_labels_pipelines_and_pickles():
    frame, labels = pd.DataFrame(X, columns=list("abcd")), np.array(["1", "01", "x"])[Y]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-5, 1]}, cv=2).fit(frame, labels)
    model = pickle.loads(pickle.dumps(search)).best_estimator_
    assert model[-1].C == 1 and model[-1].feature_names_in_.tolist() == list("abcd")
    assert set(model.predict(frame)) == {"1", "01", "x"}


def test_short_runs_warn_and_warm_starts_continue(capsys):
    model = LogisticRegression(max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        for _ in range(5):
            model.fit(X, Y)
    oracle.assert_close(model.coef_.T, oracle.newton(X, Y, 1 / 200)[0], 1e-3)
    LogisticRegression(verbose=1).fit(X, Y)
    assert "objective" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_scores_of_test_folds_that_lack_a_class(scoring):
    y, options = np.r_[Y[:-4] % 2, [2] * 4], {"Cs": [0.01, 1.0], "scoring": scoring}
    options |= {"l1_ratios": (0,), "use_legacy_attributes": False}
    ours = LogisticRegressionCV(**options).fit(X, y)
    peer = linear_model.LogisticRegressionCV(solver="newton-cg", **options, **EXACT).fit(X, y)
    oracle.assert_close(ours.scores_, peer.scores_, 1e-5)


@pytest.mark.parametrize("refit", [True, False])
def test_training_folds_that_lack_a_class(refit):
    y = np.r_[np.full(40, 2), np.arange(160) % 2]
    x = X[:, :3] + 4 * np.eye(3)[y]
    model = LogisticRegressionCV(Cs=[1.0], cv=KFold(5), refit=refit).fit(x, y)
    assert model.score(x, y) > 0.97
    model = LogisticRegressionCV(Cs=[1.0], cv=TimeSeriesSplit(4), refit=refit).fit(x, y == 2)
    assert model.score(x, y == 2) > 0.97 and model.scores_[True][0] == 0


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_small_wide_data_converges_with_scikit_learns_own_arguments():
    model = LogisticRegressionCV(**linear_model.LogisticRegressionCV().get_params())
    for seed in range(4):
        x, y = make_classification(20, random_state=seed)
        assert model.fit(x, y).score(x, y) > 0.5


def test_labels_and_values_of_any_type():
    labels = np.array(["1", "2", "03"])[Y]
    by_class = LogisticRegression(class_weight={"2": 5}).fit(X.astype(str), labels)
    by_row = LogisticRegression().fit(X, labels, np.where(Y == 1, 5, 1))
    for x in (X.astype(str), X.astype(object), X.astype(np.longdouble)):
        oracle.assert_close(by_class.predict_proba(x), by_row.predict_proba(X))
    with pytest.raises(ValueError, match="class_weight names"):
        LogisticRegression(class_weight={2: 5}).fit(X, labels)


def test_callbacks_see_every_step_and_can_stop_the_fit():
    class Watcher(FitCallback):
        def __init__(self, last):
            self.losses, self.last = [], last

        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            if context.task_name == "iteration":
                self.losses.append(log_loss(Y, fitted_estimator.predict_proba(X)))
            return len(self.losses) >= self.last

    for watcher in (Watcher(99), Watcher(2)):
        model = LogisticRegression().set_callbacks(watcher).fit(X, Y)
        assert len(watcher.losses) == model.n_iter_[0] and watcher.losses[0] > watcher.losses[1]
        with pytest.warns(ConvergenceWarning):
            first = LogisticRegression(max_iter=1).fit(X, Y)
        assert watcher.losses[0] == pytest.approx(log_loss(Y, first.predict_proba(X)))
        assert watcher.losses[-1] == pytest.approx(log_loss(Y, model.predict_proba(X)))
    assert model.n_iter_[0] == 2


def test_alpha_is_one_over_c():
    by_c = LogisticRegression(C=0.25).fit(X, Y)
    oracle.assert_close(LogisticRegression(alpha=4).fit(X, Y).coef_, by_c.coef_)
    oracle.assert_close(LogisticRegressionCV(alphas=[4]).fit(X, Y).coef_, by_c.coef_)
    with pytest.raises(ValueError, match="not both"):
        LogisticRegression(C=2, alpha=4).fit(X, Y)


@pytest.mark.parametrize("scoring", ["neg_brier_score", "f1", "average_precision"])
def test_words_score_as_their_indices_do(scoring):
    y, model = (Y > 0) * 1, LogisticRegressionCV(Cs=2, scoring=scoring, use_legacy_attributes=False)
    right = model.fit(X, y).scores_, model.score(X, y)
    words = np.array(["no", "yes"])[y]
    oracle.assert_close((model.fit(X, words).scores_, model.score(X, words)), right)


def test_a_scorer_gets_what_it_takes_or_requests():
    seen, weight = [], 1.0 + np.arange(len(Y)) % 3

    def metric(truth, guess, sample_weight=None, cost=None):
        return seen.append((sample_weight is not None, cost is not None)) or 0

    with sklearn.config_context(enable_metadata_routing=True):
        LogisticRegression().fit(X, Y, sample_weight=weight)
        scorer = make_scorer(metric).set_score_request(sample_weight=False, cost="price")
        LogisticRegressionCV(Cs=1, cv=2, scoring=scorer).fit(X, Y, weight, price=weight)
    LogisticRegressionCV(Cs=1, cv=2, scoring=make_scorer(metric)).fit(X, Y, weight)
    assert seen == [(False, True)] * 2 + [(True, False)] * 2
    with pytest.warns(UserWarning, match="no sample_weight"):
        model = LogisticRegressionCV(Cs=[9, 2], scoring=lambda model, *_: -model.C)
        assert model.fit(X, Y, weight).C_[0] == 2


def test_the_elastic_net_needs_its_ratio():
    for model in (LogisticRegressionCV(), LogisticRegression(l1_ratio=None)):
        with pytest.raises(ValueError, match="l1_ratio"):
            model.set_params(penalty="elasticnet").fit(X, Y)
