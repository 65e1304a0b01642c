import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn import linear_model, metrics

from jax_linclass import files
from jax_linclass.files import evaluation, inspection
from jax_linclass.inputs.sampling import covering_sample
from tests import oracle

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"z": RNG.normal(3, 2, 2000), "g": RNG.choice(list("uvw"), 2000)})
FRAME["y"] = 1 * (FRAME.z / 2 + (FRAME.g == "v") + RNG.logistic(size=2000) > 4)


def test_a_penalised_category_against_any_reference_matches_statsmodels():
    found = files.inspect(files.train(FRAME, "y", files.Settings(l2=1e-9)).model, {"g": "w"})
    peer = smf.logit("y ~ z + C(g, Treatment('w'))", FRAME).fit(disp=0)
    expected = np.c_[peer.params, peer.bse, peer.conf_int(), peer.pvalues, np.exp(peer.params)]
    assert found.terms == ["bias", "z", "g=u", "g=v"]
    ours = np.hstack([*found[2:], *found.interval, found.p_value, found.odds_ratio])
    oracle.assert_close(ours, expected[[0, 3, 1, 2]], 1e-4)


def test_classes_against_a_reference_class_match_statsmodels():
    model = files.train(FRAME, "g", files.Settings(l2=0)).model
    found = files.inspect(model, {"g": "u"})
    peer = smf.mnlogit("c ~ z + y", FRAME.assign(c=FRAME.g.map("uvw".index))).fit(disp=0)
    oracle.assert_close(found[2:], (peer.params.to_numpy(), peer.bse.to_numpy()), 1e-6)


def test_pooling_and_dropping_what_is_determined_give_the_textbook_model():
    frame = FRAME.assign(twice=2 * FRAME.z)
    frame.loc[frame.index[frame.y == 0][0], "g"] = "x"
    frame.loc[frame.index[frame.y == 1][0], "g"] = "y"
    with pytest.raises(ValueError, match="g=x"):
        files.train(frame, "y", files.Settings(l2=0))
    model = files.train(frame, "y", files.Settings(l2=0, pool=10)).model
    pooled = frame.replace(["x", "y"], "z")
    found, peer = files.inspect(model), smf.logit("y ~ z + g", pooled).fit(disp=0)
    oracle.assert_close(
        np.hstack(found[2:])[:-1], np.c_[peer.params, peer.bse][[0, 4, 1, 2, 3]], 1e-6
    )
    assert model.pooled == {"g=(other)": ["x", "y"]}
    assert found.values[-1] == 0 and np.isnan(found.standard_errors[-1])
    oracle.assert_close(files.predict(model, frame)[1][:, 1], peer.predict(), 1e-6)


def test_a_rare_level_does_not_outrank_a_number_that_moves_every_row():
    frame = FRAME.assign(rare=np.where((FRAME.y == 1) & (FRAME.index < 60), "yes", "no"))
    model = files.train(frame, "y", files.Settings(l2=1e-5)).model
    sizes = dict(inspection.ranked_terms(model))
    assert abs(model.params.w[-1]) > abs(model.params.w[0]) and sizes["z"] > sizes["rare=yes"]
    x = (frame.rare == "yes") * (model.params.w[-1, 0] - model.params.w[-2, 0])
    assert sizes["rare=yes"] == pytest.approx(x.std(ddof=0))


def test_balanced_classes_and_a_threshold():
    z = ((FRAME.z - FRAME.z.mean()) / FRAME.z.std(ddof=0)).to_frame()
    peer = linear_model.LogisticRegression(class_weight="balanced", tol=1e-10).fit(z, FRAME.y)
    settings = files.Settings(use=["z"], class_weight="balanced", threshold=0.3)
    trained = files.train(FRAME, "y", settings)
    labels, p = files.predict(trained.model, FRAME)
    oracle.assert_close(p, peer.predict_proba(z), 1e-6)
    assert (labels == np.where(p[:, 1] >= 0.3, "1", "0")).all()
    held = trained.held_out
    recall = metrics.recall_score(held.y, held.probabilities[:, 1] >= 0.3, average=None)
    oracle.assert_close(held.per_class()["recall"], recall)


def test_a_sample_is_random_and_covers_every_class(monkeypatch):
    y = np.r_[np.arange(9000) % 8, 8]
    rows = covering_sample(y, 1000)
    assert len(set(rows)) == 1000 and set(y[rows]) == set(y) and np.bincount(y[rows])[:8].min() > 90
    frame = pd.DataFrame(RNG.normal(size=(9, 3))[y] + RNG.normal(size=(len(y), 3))).assign(y=y)
    model = files.train(frame, "y").model
    whole = files.evaluate(model, frame).per_class()["auc"]
    monkeypatch.setattr(evaluation, "MOST_KEPT", 9 * 3000)
    monkeypatch.setattr("jax_linclass.files.features.columns.BATCH_CELLS", 36 * 1024)
    found = files.evaluate(model, frame)
    assert len(found.y) == 3000 and found.weight.sum() == pytest.approx(len(y))
    oracle.assert_close(found.per_class()["auc"], whole, 0.02)
