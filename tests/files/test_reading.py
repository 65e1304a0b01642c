import gzip
import math

import duckdb
import numpy as np
import pytest

from jax_linclass import files
from jax_linclass.files.features.reading import Reading
from jax_linclass.files.tables.values import parse_date
from tests import oracle
from tests.files.tables import edited, rows, text

HEADER, *BODY = rows()
LINES = text().splitlines(keepends=True)

SAME = {
    "decimal commas": text(edited("size", lambda v: v.replace(".", ",")), ";"),
    "thousands": text(edited("size", lambda v: f"{float(v):,}")),
    "units": text(edited("size", lambda v: v + " kg")),
    "tabs and old line ends": text(None, "\t", "\r"),
    "mixed line ends": text().replace("\n", "\r\n", 5),
    "bom": text().encode("utf-8-sig"),
    "utf-16": text().encode("utf-16"),
    "windows-1252": text().encode("cp1252"),
    "gbk": text(edited("note", lambda v: "这是一条很长的说明 " + v)).encode("gbk"),
    "titles": "Animals by kind\nExported,today\nkind,,,,,,\n\n" + text(),
    "blank rows": "".join([*LINES[:5], "\n", "   \n", *LINES[5:], ",,,,,,\n\n"]),
    "space after separators": text(None, ", "),
    "trailing separators": text(None, ",", ",\n"),
    "header case": text([[name.upper() + " " for name in HEADER], *BODY]),
    "category case": text().replace("Zürich", " ZÜRICH", 3).replace(",dog", ",Dog ", 2),
    "full stops": text().replace(",dog", ",dog.", 2),
    "NA and ?": text().replace(",,Z", ",NA,Z").replace(",,G", ",?,G"),
    "day first": text(edited("seen", lambda v: f"{v[8:]}/03/2024")),
    "month first": text(edited("seen", lambda v: f"3/{int(v[8:])}/24")),
    "spaces": text(None, " ").replace("  ", ' "" '),
    "R's row names": text([HEADER[1:], *BODY], "\t"),
    "currency": text(edited("size", lambda v: f"${float(v):,}")),
    "month names": text(edited("seen", lambda v: f"March {v[8:]}, 2024")),
}


@pytest.mark.parametrize("variant", SAME)
def test_files_as_people_save_them_give_the_same_model(variant, clean, write):
    path = write(SAME[variant])
    model = files.train(path, "kind").model
    oracle.assert_close(model.params, clean.model.params)
    assert "town=zürich" in map(str.lower, model.terms) and model.classes == ["cat", "dog", "hen"]
    expected = files.predict(clean.model, write(text(), "clean.csv"))[1]
    oracle.assert_close(files.predict(clean.model, path)[1], expected)


def test_gzip_parquet_and_no_header(clean, write, tmp_path):
    duckdb.read_csv(write(text())).write_parquet(str(tmp_path / "[a].parquet"))
    packed, bare = write(gzip.compress(text().encode()), "t.csv.gz"), write(BODY, "bare.csv")
    for path, target in [(tmp_path / "[a].parquet", "kind"), (packed, "kind"), (bare, "7")]:
        model = files.train(path, target).model
        oracle.assert_close(model.params, clean.model.params)
    labels, _ = files.predict(model, write([row[:-1] for row in BODY]))
    assert labels.tolist() == files.predict(clean.model, packed)[0].tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(edited("seen", lambda v: f"0{int(v[8:]) % 9 + 1}/03/2024")), "--dates day-first"),
        (text(edited("size", lambda v: f"1,{v[-5:-2]}")), "--decimal point"),
        (text([HEADER, ["no.", "kg", "", "day", "", "", "cat"], *BODY]), "row 1 .* units"),
        (text([HEADER, *BODY, ["Total", "9", "", "", "", "", "150"]]), "totals"),
        (text([HEADER, *BODY[:40], ["1", "2"], *BODY[40:]]), "line 42 .* 2 field"),
        (text([HEADER[:-2] + HEADER[-1:], *BODY]), "6 names, but its rows have 7"),
        (text([["size", *HEADER[1:]], *BODY]), "several columns named 'size'"),
        (text([HEADER, *BODY[:70], HEADER, *BODY[70:]]), "row 71 .* header again"),
        (text(edited("size", lambda v: "$¥"[int(v[-1]) % 2] + v)), "'size' mixes .* '\\$', '¥'"),
        (text(edited("size", lambda v: f"{v} {['kg', 'lb'][int(v[-1]) % 2]}")), "'kg', 'lb'"),
        (text(edited("seen", lambda v: f"1{v[-1]}-03-2{v[-2]}")), "--dates year-first"),
        (text(edited("size", lambda v: f"1.{v[-5:-2]}"), ";"), "--decimal comma"),
        (
            text(None, "\t").replace("\ta note about row number 9\t", '\t"a\t'),
            "line 11.*--no-quotes",
        ),
        (text([HEADER]), "no rows"),
        ("", "empty"),
        (text().replace("kind", "sort"), "no column 'kind'"),
        ("kind" + ",x" * 60_000 + "\n" + "1," * 60_000 + "1\n", "limit is 50,000"),
        ("kind,note\na," + "é" * (2**23 + 1) + "\nb,c\n", "line is over the limit of 16 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_ambiguous_or_broken_is_named(content, message, write):
    with pytest.raises(ValueError, match=message):
        files.train(write(content), "kind")


@pytest.mark.parametrize("index", [20_000_001, 3 * 10**9, 10**20])
def test_a_libsvm_index_past_the_limit_is_refused(index, tmp_path):
    (tmp_path / "rows").write_text(f"1 2:1 {index}:1\n0 1:1\n" * 9)
    with pytest.raises(ValueError, match="past the limit of 20,000,000"):
        files.train(tmp_path / "rows")


def test_predicting_from_other_units_or_words_is_refused(write):
    model = files.train(write(SAME["units"]), "kind").model
    for suffix, message in [
        (" lb", "in 'lb', but should be in 'kg'"),
        ("?!", "should hold numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            files.predict(model, write(text(edited("size", lambda v, s=suffix: v + s))))
    with pytest.raises(ValueError, match="'seen' should hold dates"):
        files.predict(model, write(text(edited("seen", lambda v: f"453{v[8:]}"))))


def test_a_stray_word_is_announced_and_the_column_stays_numeric(write):
    notes = []
    trained = files.train(write(text().replace(BODY[5][1], "about 9")), "kind", notify=notes.append)
    assert trained.columns["size"].startswith("number") and "'about 9'" in notes[0]


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1.234,5", "comma", 1234.5),
        ("(12)", "point", -12),
        ("\u22121e3", "point", -1000),
        ("$1,000", "point", 1000),
        ("1\xa0234,5-", "comma", -1234.5),
    ],
)
def test_numbers(cell, decimal, value):
    assert Reading("x", "number", decimal).parse(cell) == value


def test_dates():
    assert parse_date("1970-01-02T06:00:00-06:00", "day-first") == 1.5
    assert parse_date("1/2/1970 12:00 PM", "month-first") == 1.5
    assert math.isnan(parse_date("31/02/2024", "day-first"))


def test_libsvm_takes_its_base_and_width_from_the_model(write):
    x, y = oracle.draw()
    lines = [
        f"{2 * c - 1:+d} " + " ".join(f"{j}:{v}" for j, v in enumerate(row)) for row, c in zip(x, y)
    ]
    model, notes = files.train(write("\r".join(lines), "data")).model, []
    labels, p = files.predict(model, write("1 2:1.5 9:4\n-1\n", "data.t"), notify=notes.append)
    values = files.inspect(model).values
    oracle.assert_close(
        p, oracle.proba((values[1:], values[0]), np.array([[0, 0, 1.5, 0], [0] * 4]))
    )
    assert set(labels) <= {"-1", "1"} and "1 unseen" in notes[0]


def test_npz(tmp_path):
    x, y = oracle.draw(3)
    path = tmp_path / "data.npz"
    np.savez(path, X=x, y=y, X_test=x[:5])
    model = files.train(path).model
    oracle.assert_close(model.params, oracle.newton((x - x.mean(0)) / x.std(0), y, 1 / 200))
    np.savez(path, x=np.c_[x, x])
    with pytest.raises(ValueError, match="8 columns"):
        files.predict(model, path)
    np.savez(path, x=x, y=y.astype(object))
    with pytest.raises(ValueError, match="allow_pickle"):
        files.train(path)
