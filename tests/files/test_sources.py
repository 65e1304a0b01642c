"""Every source gives the same table, and a row's result depends on that row alone."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_linclass import files
from tests import oracle


def made_up(n=240):
    rng = np.random.default_rng(0)
    size = rng.normal(5, 2, n).round(3)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.1, np.nan, size),
            "count": pd.array(
                np.where(rng.random(n) < 0.1, None, rng.integers(9, size=n)), "Int64"
            ),
            "town": rng.choice(["Bern", "Two\nlines", 'A "b", c', None], n),
            "code": rng.choice(["042", "0042", "42"], n),
            "paid": rng.random(n) < 0.5,
            "seen": pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "D"),
        }
    )
    return frame.assign(
        y=np.where(size + 2 * (frame.code == "042") > rng.logistic(6, 1, n), "b", "a")
    )


def in_parts(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), min(len(frame), 11))):
        frame.iloc[rows].to_parquet(path / f"part-{number}.parquet")


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path),
    "t.tsv.xz": lambda frame, path: frame.to_csv(path, sep="\t", index=False, na_rep="NA"),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "parts": in_parts,
    "pandas": lambda frame, path: frame,
    "polars": lambda frame, path: pl.from_pandas(frame),
}
FRAME = made_up()


def stored(frame, name, folder):
    written = WRITERS[name](frame, folder / name)
    return folder / name if written is None else written


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, shuffled = tmp_path_factory.mktemp("sources"), FRAME.sample(frac=1, random_state=0)
    return {name: files.train(stored(shuffled, name, folder), "y").model for name in WRITERS}


def test_every_source_gives_the_same_model(models):
    x = pd.get_dummies(FRAME.drop(columns="y"), columns=["town", "code", "paid"])
    x = x.assign(seen=x.seen.astype(int), gap=FRAME.town.isna()).astype(float)
    numbers = x[["size", "count", "seen"]]
    x[numbers.columns] = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    x = np.c_[x, numbers.isna()]
    expected = oracle.proba(oracle.newton(x, 1 * (FRAME.y == "b").to_numpy(), 1 / len(x)), x)
    for model in models.values():
        oracle.assert_close(files.predict(model, FRAME)[1], expected, 1e-6)


@settings(max_examples=80)
@given(
    st.sampled_from([*WRITERS]),
    st.sampled_from([*WRITERS]),
    st.lists(st.integers(0, len(FRAME) - 1), min_size=1, max_size=30, unique=True),
    st.permutations([*FRAME.columns]),
)
def test_a_result_depends_on_no_other_row_and_on_no_format(
    models, tmp_path_factory, trained, asked, rows, columns
):
    data = stored(FRAME.iloc[rows][columns], asked, tmp_path_factory.mktemp("rows"))
    expected = files.predict(models[trained], FRAME)[1][rows]
    oracle.assert_close(files.predict(models[trained], data)[1], expected, 1e-12)


def test_declared_categories_nulls_and_folders_keep_their_meaning(tmp_path):
    shop = pd.Categorical(np.resize([101, 205, 317], len(FRAME)))
    frame = FRAME.assign(
        shop=shop, y=np.array(["EU", "NA", ""])[shop.codes], other=[{"a": 1}] * len(shop)
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.drop(columns="shop").to_parquet(tmp_path / "hive", partition_cols=["code"])
    for data in (frame, tmp_path / "t.parquet"):
        trained = files.train(data, "y")
        assert trained.model.classes == ["", "EU", "NA"] and trained.held_out.accuracy == 1
        assert trained.columns["other"].startswith("left out")
    assert "code=0042" in files.train(tmp_path / "hive", "y").model.terms


def test_lists_of_floats_are_vectors(tmp_path):
    x, y = oracle.draw(3)
    pl.DataFrame({"emb": x.tolist(), "y": y, "z": y}).write_parquet(path := tmp_path / "t.parquet")
    model = files.train(path, "y", files.Settings(use=["emb"])).model
    oracle.assert_close(model.params, oracle.newton((x - x.mean(0)) / x.std(0), y, 1 / 200))
    p = files.predict(model, pd.DataFrame({"emb": [None, x[0]]}))[1]
    oracle.assert_close(
        p, oracle.proba(model.params, (np.array([x.mean(0), x[0]]) - x.mean(0)) / x.std(0))
    )
    with pytest.raises(ValueError, match="emb has 5 columns"):
        files.predict(model, pd.DataFrame({"emb": [np.ones(5)]}))


def test_a_workbook_with_several_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"made": [datetime.date(2024, 1, 1)]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Old"), FRAME[:99].to_excel(book, sheet_name="New")
    with pytest.raises(ValueError, match=r"'Old', 'New'.*--sheet"):
        files.train(path, "y")
    assert (
        files.train(path, "y", files.Settings(format=files.Format(sheet="new"))).model.n_rows == 99
    )


def test_the_cost_of_libsvm_follows_its_data(write):
    path = write("".join(f"{i % 2} {1 + i % 2}:1 19999999:{i}\n" for i in range(20)), "t.svm")
    files.train(write("0 1:1\n1 1:2\n", "imports.svm"))
    tracemalloc.start()
    model = files.train(path).model
    labels, peak = files.predict(model, path)[0], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.terms == ["1", "2", "19999999"] and labels.tolist() == ["0", "1"] * 10
    assert peak < 2**25


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", '[{"a": 1, "y": 2}]', "JSON files"),
        ("t.db", b"SQLite format 3\x00", "SQLite files"),
        ("t.sav", b"$FL2", "SPSS files"),
        ("t.csv", b"%PDF-1.4", "PDF files"),
        ("t.xlsx", b"PK\x03\x04" + bytes(99), "damaged or locked workbook"),
        ("t.bin", np.random.default_rng(0).bytes(999), "binary"),
        ("t.parquet", b"PAR1", "t.parquet"),
    ],
    ids=lambda value: value[:9] if isinstance(value, str) else "",
)
def test_other_formats_are_refused_by_name(name, content, message, write):
    with pytest.raises(ValueError, match=message) as caught:
        files.train(write(content, name), "y")
    assert "--encoding" not in str(caught.value)
