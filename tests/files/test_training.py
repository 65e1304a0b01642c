import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn import metrics

from jax_linclass import files
from jax_linclass.files import spool
from jax_linclass.files.features import columns
from jax_linclass.inputs import sources
from tests import oracle
from tests.files.tables import edited, rows, text

HEADER, *BODY = rows()


def test_it_says_what_it_did_with_each_column(clean):
    assert clean.columns == {
        "id": "left out: an identifier",
        "size": "number, standardised; missing values imputed and flagged",
        "town": "3 categories, one-hot",
        "seen": "date, as days, standardised",
        "note": "left out: free text",
        "blank": "left out: empty",
        "kind": "target",
    }
    assert clean.model.n_rows == 150 and clean.held_out.accuracy > clean.baseline[0] + 0.1


def test_held_out_rows_are_not_learnt_from(write):
    """Each pair of rows shares a category and a random class, which only a leak would predict."""
    rng = np.random.default_rng(0)
    table = [["pair", "kind"], *([f"p{i}", str(rng.integers(2))] for i in range(400))]
    trained = files.train(write(table), "kind", files.Settings(use=["pair"], l2=1e-6))
    assert sparse.issparse(trained.sample.x) and trained.held_out.accuracy < 0.6
    assert files.evaluate(trained.model, write(table)).accuracy == 1


def test_coefficients_and_errors_in_the_users_units_match_statsmodels(write):
    frame = pd.read_csv(write(text())).dropna(subset="size")
    frame["cat"], frame["count"] = (frame["kind"] == "cat").astype(int), 1 + frame["id"] % 2
    settings = files.Settings(use=["town", "size"], weight="count", l2=0)
    found = files.inspect(files.train(write(frame.to_csv()), "cat", settings).model)
    peer = smf.logit("cat ~ size + town", frame.loc[frame.index.repeat(frame["count"])]).fit(disp=0)
    assert found.terms == ["bias", "size", "town=Genève", "town=Zürich"]
    expected = np.c_[peer.params, peer.bse][[0, 3, 1, 2]]
    oracle.assert_close(np.c_[found.values, found.standard_errors], expected, 1e-6)


def test_evaluation_matches_scikit_learn(clean, write):
    path = write(text())
    found, (labels, p), true = (
        files.evaluate(clean.model, path),
        files.predict(clean.model, path),
        [row[-1] for row in BODY],
    )
    assert found.log_loss == pytest.approx(metrics.log_loss(true, p))
    assert (found.confusion == metrics.confusion_matrix(true, labels)).all()
    oracle.assert_close(found.per_class()["f1"], metrics.f1_score(true, labels, average=None))
    assert found.per_class()["auc"].mean() == pytest.approx(
        metrics.roc_auc_score(true, p, multi_class="ovr")
    )
    with pytest.raises(ValueError, match="'fox'"):
        files.evaluate(clean.model, write(text().replace(",dog", ",fox", 1)))


def test_prediction_matches_columns_by_name_and_keeps_every_row(clean, write):
    expected, notes = files.predict(clean.model, write(text()))[1], []
    table = [[*row[-2::-1], "extra"] for row in rows()]
    table[3:3] = [[""] * 7, ["", "", "", "Paris", "", "", ""]]
    p = files.predict(clean.model, write(table), notify=notes.append)[1]
    oracle.assert_close(np.delete(p, [2, 3], axis=0), expected)
    assert notes[0].startswith("town: 2 unseen")
    with pytest.raises(ValueError, match=r"lacks the column.*'town'"):
        files.predict(clean.model, write(text().replace("town", "city")))


def test_labels_are_no_formulas_but_numbers_stay_numbers(write):
    names = {"cat": "=cmd|'/c x'!A1", "dog": "-1", "hen": '@a,"b"'}
    table = edited("kind", names.get)
    table[0][1] = 'size"); DROP TABLE cells; --'
    path, out = write(table), io.BytesIO()
    files.write_predictions(files.train(path, "kind").model, path, out)
    header, *body = csv.reader(io.StringIO(out.getvalue().decode()))
    assert header == ["prediction", "p_-1", "p_=cmd|'/c x'!A1", 'p_@a,"b"']
    assert {row[0] for row in body} == {"-1", "'=cmd|'/c x'!A1", '\'@a,"b"'}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("size", "continuous"),
        ("id", "continuous"),
        ("note", "150 different"),
        ("blank", "no values"),
    ],
)
def test_unlikely_targets_get_a_message(target, message, write):
    with pytest.raises(ValueError, match=message):
        files.train(write(text()), target)


def test_cross_validation_and_sgd(clean, write):
    path = write(text().replace(",cat\n", ",\n", 2))
    chosen = files.train(path, "kind", files.Settings(cv="l1"))
    assert chosen.n_without_target == 2 and not chosen.model.params.w.all()
    assert files.inspect(chosen.model).standard_errors is None
    descended = files.train(
        write(text()), "kind", files.Settings(descent=files.Descent(rate=1, epochs=300))
    )
    oracle.assert_close(descended.model.params, clean.model.params, 0.03)


def test_a_large_file_is_streamed_to_the_same_model(clean, write, monkeypatch):
    monkeypatch.setattr(columns, "BATCH_CELLS", 200)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2000)
    monkeypatch.setattr(sources, "CHUNK_BYTES", 3000)
    trained = files.train(write(text()), "kind")
    assert len(trained.sample.y) < 100
    oracle.assert_close(trained.model.params, clean.model.params, 1e-5)
    oracle.assert_close(trained.model.errors, clean.model.errors, 1e-5)
