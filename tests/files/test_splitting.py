"""Counts, groups and the order of classes, against the same table written out in full."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

from jax_linclass import files
from jax_linclass.files.splitting import Labels, hold_out
from tests import oracle

RNG = np.random.default_rng(0)
CELLS = pd.MultiIndex.from_product([[*"abcd"], [0, 1, 5], [0, 1]], names=["site", "dose", "y"])
TABLE = CELLS.to_frame(index=False)
CHANCE = expit(TABLE.site.map("abcd".index) - 2 + 0.4 * TABLE.dose)
TABLE["n"] = RNG.poisson(90 * (1 + TABLE.dose) * np.where(TABLE.y, CHANCE, 1 - CHANCE))
ROWS = TABLE.loc[TABLE.index.repeat(TABLE.n)].drop(columns="n")

SUBJECT = np.repeat(np.arange(60), 6)
VISITS = pd.DataFrame(
    {
        "patient_id": [f"P{i}" for i in SUBJECT],
        "height": RNG.normal(size=60)[SUBJECT],
        "noise": RNG.normal(size=360),
        "y": RNG.integers(2, size=60)[SUBJECT],
    }
)


@pytest.mark.parametrize("more", [{}, {"l2": 0.1}, {"pool": 900}, {"class_weight": "balanced"}])
def test_counts_give_the_model_and_the_figures_of_repeated_rows(more):
    counted = files.train(TABLE, "y", files.Settings(weight="n", **more))
    repeated = files.train(ROWS, "y", files.Settings(**more))
    oracle.assert_close(counted.model.params, repeated.model.params, 1e-5)
    assert counted.held_out.n_rows == repeated.held_out.n_rows
    assert counted.class_rows.tolist() == repeated.class_rows.tolist()
    assert counted.held_out.log_loss == pytest.approx(repeated.held_out.log_loss, abs=0.05)
    found, right = files.evaluate(counted.model, TABLE), files.evaluate(counted.model, ROWS)
    oracle.assert_close(*((e.n_rows, e.log_loss, e.confusion) for e in (found, right)))


@pytest.mark.parametrize("balanced", [None, "balanced"])
def test_cross_validation_splits_counts(balanced):
    curves = [
        files.train(data, "y", files.Settings(weight=n, cv="l2", class_weight=balanced))
        for data, n in ((TABLE, "n"), (ROWS, None))
    ]
    counted, repeated = (one.cross_validation.log_loss[:, -1].mean() for one in curves)
    assert counted == pytest.approx(repeated, abs=0.02) and curves[0].model.l2 < 0.01


def test_sampling_weights_and_groups_stay_whole():
    y, weight = TABLE.y.to_numpy(), TABLE.n.to_numpy(float)
    train, test = hold_out(Labels(y, weight, False, None), 0)
    assert test.any() and not (train * test).any()
    for seed in range(5):
        train, test = hold_out(Labels(VISITS.y.to_numpy(), np.ones(360), False, SUBJECT), seed)
        assert not {*SUBJECT[train > 0]} & {*SUBJECT[test > 0]}
        assert np.bincount(VISITS.y, test) == pytest.approx(np.bincount(VISITS.y) / 5, abs=6)


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "subject", "USUBJID"])
def test_a_repeated_identifier_is_left_out_and_a_group_is_suggested(name):
    notes = []
    trained = files.train(VISITS.rename(columns={"patient_id": name}), "y", notify=notes.append)
    assert trained.model.terms == ["height", "noise"] and "--group" in notes[0]


def test_errors_by_group_match_statsmodels(tmp_path):
    model = files.train(VISITS, "y", files.Settings(l2=0, group="patient_id")).model
    files.save_model(model, tmp_path / "model")
    found = files.inspect(files.load_model(tmp_path / "model"))
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": SUBJECT}, "use_t": True}
    peer = smf.logit("y ~ height + noise", VISITS).fit(disp=0, **clustered)
    oracle.assert_close(np.c_[found.standard_errors, found.p_value], np.c_[peer.bse, peer.pvalues])
    with pytest.raises(ValueError, match="group in data row 7 "):
        gaps = VISITS.assign(patient_id=VISITS.patient_id.where(SUBJECT != 1))
        files.train(gaps, "y", files.Settings(group="patient_id"))


def test_an_index_that_passed_through_polars_is_left_out(tmp_path):
    days = pd.to_datetime(VISITS.y.to_numpy() * 99 + np.arange(360) % 9, unit="D")
    VISITS[["noise", "y"]].set_axis(days).to_parquet(tmp_path / "a.parquet")
    assert files.train(pl.read_parquet(tmp_path / "a.parquet"), "y").model.terms == ["noise"]


def test_a_declared_order_and_a_positive_class_are_kept(tmp_path):
    words = ROWS.assign(y=np.where(ROWS.y, "case", "control"))
    ordered = words.assign(
        y=pd.Categorical(words.y, ["control", "case"], ordered=True),
        site=pd.Categorical(words.site, [*"dcba"], ordered=True),
    )
    ordered.to_parquet(tmp_path / "a.parquet")
    right = files.inspect(files.train(ROWS, "y").model, {"site": "d"})
    for data in (ordered, tmp_path / "a.parquet"):
        found = files.inspect(files.train(data, "y").model)
        assert found.classes == ["case"] and found.terms[1] == "site=c"
        oracle.assert_close(found.values[[0, 3, 2, 1, 4]], right.values, 1e-5)
    assert files.train(words, "y", files.Settings(positive="Case")).model.classes[1] == "case"
    with pytest.raises(ValueError, match="none of the classes"):
        files.train(words, "y", files.Settings(positive="yes"))


def test_pooling_leaves_every_common_level_as_it_was():
    dose = np.repeat(["none", "(other)", None, "high", "huge"], [100, 50, 40, 12, 8])
    y = (RNG.random(210) < np.repeat([0.2, 0.4, 0.6, 0.7, 0.5], [100, 50, 40, 12, 8])) * 1
    frame = pd.DataFrame({"dose": dose, "y": y})
    for pool, merged in ((10, {}), (30, {"huge": "high"})):
        model = files.train(frame, "y", files.Settings(l2=0, pool=pool)).model
        right = frame.y.groupby(frame.dose.replace(merged).fillna("")).transform("mean")
        oracle.assert_close(files.predict(model, frame)[1][:, 1], right.to_numpy(), 1e-6)


@pytest.mark.parametrize("level", ["a", "c"])
def test_separation_names_the_level_even_if_it_is_the_reference(level):
    with pytest.raises(ValueError) as caught:
        files.train(ROWS[(ROWS.site != level) | (ROWS.y == 0)], "y", files.Settings(l2=0))
    assert caught.value.columns == [f"site={level}"]
