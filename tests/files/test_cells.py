"""Cells as spreadsheets, surveys and other libraries write them, against their plain values."""

import csv
import io
import os
import shutil
import zipfile
from datetime import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from jax_linclass import files
from jax_linclass.files.tables.durations import parse_duration
from tests import oracle

RNG = np.random.default_rng(0)
VALUES = RNG.integers(200, 7000, 120)
Y = np.where(VALUES + 1500 * RNG.normal(size=120) > 3600, "yes", "no")
PLAIN = pd.DataFrame({"v": VALUES, "noise": RNG.normal(size=120).round(2), "y": Y})
TOWNS = np.repeat(["Bern", "Chur", "Sion"], 40)


def fitted(data, **chosen):
    return files.predict(files.train(data, "y", files.Settings(**chosen)).model, data)[1]


def saved(path, cells, **columns):
    PLAIN.assign(v=cells, **columns).to_csv(path := path / "a.csv", index=False)
    return path


def book(path, rows, merged=(), before=()):
    made = openpyxl.Workbook()
    for sheet, lines in ((made.active, before), (made.create_sheet("rows"), rows)):
        for line in lines:
            sheet.append(list(line))
    for cells in merged:
        sheet.merge_cells(cells)
    made.save(path := path / "a.xlsx")
    return path


SPELLINGS = {
    "lakhs": lambda v: f"{v // 100},{v % 100:02},000",
    "SAS": lambda v: (pd.Timestamp(2020, 1, 1) + pd.Timedelta(hours=v)).strftime("%d%b%Y:%H:%M:%S"),
    "clock": lambda v: f"{v // 3600 + 9}:{v // 60 % 60:02}:{v % 60:02}",
    "noon": lambda v: (pd.Timestamp(2020, 1, 1, 11) + pd.Timedelta(seconds=v)).strftime(
        "%I:%M:%S %p"
    ),
    "stopwatch": lambda v: f"{v // 3600}:" * (v >= 3600) + f"{v // 60 % 60:02}:{v % 60:02}",
    "pandas": lambda v: str(pd.Timedelta(minutes=v)),
    "python": lambda v: str(pd.Timedelta(minutes=v).to_pytimedelta()),
    "words": lambda v: f"{v // 60}h {v % 60}min",
    "ISO": lambda v: pd.Timedelta(minutes=v).isoformat(),
    "list": lambda v: str([v]),
    "NumPy": lambda v: repr(np.array([v], np.float32)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_quantity_in_any_spelling_gives_the_model_of_its_number(name, tmp_path):
    path = saved(tmp_path, [*map(SPELLINGS[name], VALUES.tolist())])
    oracle.assert_close(fitted(path), fitted(PLAIN), 1e-5)


@given(st.integers(-(10**7), 10**7))
@settings(max_examples=50, deadline=None, derandomize=True)
def test_durations_are_read_as_pandas_and_python_write_them(seconds):
    for span in (pd.Timedelta(seconds=seconds), pd.Timedelta(seconds=seconds).to_pytimedelta()):
        assert parse_duration(str(span), "hours") == pytest.approx(seconds / 86400)


def test_embeddings_in_text_equal_those_in_a_frame(tmp_path):
    lists = [None, *RNG.normal(size=(119, 30)).round(3)]
    oracle.assert_close(fitted(saved(tmp_path, lists)), fitted(PLAIN.assign(v=lists)))
    views = pd.arrays.ArrowExtensionArray(pa.array(lists, pa.list_view(pa.float64())))
    oracle.assert_close(fitted(PLAIN.assign(v=views)), fitted(PLAIN.assign(v=lists)))
    with pytest.raises(ValueError, match="cut short"):
        fitted(saved(tmp_path, [np.ones(2000)] * 120))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([*map(Decimal, VALUES.tolist())], pa.decimal64(9, 1)),
        pa.array(VALUES * 10**6, pa.timestamp("s", "Mars/Olympus")),
        pa.array([time(0, v // 120, v % 120 // 2, v % 2 * 500_000) for v in VALUES.tolist()]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES.reshape(-1, 1, 1)),
    ],
    ids=lambda column: str(column.type),
)
def test_arrow_types_give_the_model_of_their_numbers(column, tmp_path):
    table = pa.table({"v": column, "noise": PLAIN.noise, "y": Y})
    parquet.write_table(table, tmp_path / "a.parquet")
    oracle.assert_close(fitted(tmp_path / "a.parquet"), fitted(PLAIN), 1e-5)


def test_sparks_distant_timestamps_and_raw_bytes(tmp_path):
    days, raw = pa.array(VALUES * 400 * 86400, pa.timestamp("s")), [b"\xff", b"a"] * 60
    table = pa.table({"v": days, "noise": PLAIN.noise, "raw": raw, "y": Y})
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    parquet.write_table(table, path := tmp_path / "a.parquet", **old)
    oracle.assert_close(fitted(path), fitted(PLAIN), 1e-5)
    assert files.train(path, "y", files.Settings(categories=["raw"])).model.terms[-1] == "raw=a"


@pytest.mark.parametrize(("usual", "stray"), [("", " months"), (" kg", " lb"), ("", "%")])
def test_a_stray_unit_is_missing_in_training_and_in_prediction(usual, stray, tmp_path):
    cells = [f"{v}{stray if i in (5, 50) else usual}" for i, v in enumerate(VALUES)]
    gaps, notes = PLAIN.assign(v=PLAIN.v.drop([5, 50])), []
    oracle.assert_close(fitted(saved(tmp_path, cells)), fitted(gaps))
    model = files.train(saved(tmp_path, [f"{v}{usual}" for v in VALUES]), "y").model
    found = files.predict(model, saved(tmp_path, cells), notify=notes.append)[1]
    oracle.assert_close(found, files.predict(model, gaps)[1])
    assert "2 value(s)" in notes[0]


def test_what_could_be_two_things_is_asked(tmp_path):
    with pytest.raises(ValueError, match="'month', 'no unit'"):
        fitted(saved(tmp_path, [f"{v}{' months' * (v % 4 == 0)}" for v in VALUES.tolist()]))
    boxes = saved(tmp_path, np.array(["1", "2", "4", "1,4", "2,3"])[VALUES % 5])
    with pytest.raises(ValueError, match="list of choices"):
        fitted(boxes)
    assert "v=2,3" in files.train(boxes, "y", files.Settings(categories=["v"])).model.terms
    halves = saved(tmp_path, [f"{1 + v % 4}{',5' * (v % 3 == 0)}" for v in VALUES.tolist()])
    assert files.train(halves, "y").model.terms == ["v", "noise"]


@pytest.mark.parametrize("gap", [".", r"\N", "#DIV/0!"])
def test_a_gap_in_the_target_is_no_class(gap, tmp_path):
    path = saved(tmp_path, VALUES, y=np.where(np.arange(120) < 7, gap, Y))
    trained = files.train(path, "y")
    assert (trained.model.classes, trained.n_without_target) == (["no", "yes"], 7)
    assert files.evaluate(trained.model, path).n_rows == 113


def test_a_workbook_with_merged_cells_a_codebook_and_a_stray_cell(tmp_path):
    frame = PLAIN.assign(town=TOWNS, canton=np.where(TOWNS == "Bern", "Bern", "other"))
    rows = [["Survey"], [*frame], *frame.to_numpy().tolist(), ["Source: made up"]]
    rows[30] += ["", "check this"]
    merged = ["A1:E1", "D3:E42", "D43:D82", "D83:D122", "A123:E123"]
    codebook = [("Column", "Meaning"), ("v", "a value"), ("y", "the answer")]
    model = files.train(book(tmp_path, rows, merged, codebook), "y").model
    oracle.assert_close(model.params, files.train(frame, "y").model.params)


def test_merged_cells_of_an_open_document(tmp_path):
    def cell(text, rows=1):
        kind = f'office:value-type="string" table:number-rows-spanned="{rows}"'
        return f"<table:table-cell {kind}><text:p>{text}</text:p></table:table-cell>"

    lines = [cell("town") + cell("y")] + [
        ("<table:covered-table-cell/>" if i % 40 else cell(TOWNS[i], 40)) + cell(Y[i])
        for i in range(120)
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    oracle.assert_close(fitted(path), fitted(pd.DataFrame({"town": TOWNS, "y": Y})))


def test_errors_and_formulas_in_a_workbook_are_not_lost_in_silence(tmp_path):
    rows, notes = [[*PLAIN], *PLAIN.to_numpy().tolist()], []
    rows[4][0] = "#DIV/0!"
    files.train(book(tmp_path, rows), "y", notify=notes.append)
    assert "'#DIV/0!'" in notes[-1]
    rows = [[*rows[0], "twice"], *([*row, "=2*A2"] for row in rows[1:])]
    with pytest.raises(ValueError, match="'twice' has formulas that were never computed"):
        fitted(book(tmp_path, rows))
    assert len(fitted(book(tmp_path, rows), drop=["twice"])) == 120


@pytest.mark.parametrize("n_rows", [1, 3, 30])
def test_a_second_header_is_found_however_short_the_file(n_rows, write):
    model = files.train(frame := PLAIN.assign(town=TOWNS), "y").model
    rows = frame[["town", "v", "noise"]][:n_rows].astype(str).to_numpy().tolist()
    path = write([["town", "v", "noise"], ["Where?", "How much?", ""], *rows])
    with pytest.raises(ValueError, match="second header"):
        files.predict(model, path)
    found = files.predict(model, path, files.Format(odd_rows="skip"))[1]
    oracle.assert_close(found, files.predict(model, frame[:n_rows])[1])


def test_headers_that_lack_a_name_or_repeat_one(write):
    rows = PLAIN.astype(str).to_numpy()
    model = files.train(path := write([["v", "noise"], *rows[:, [2, 0, 1]].tolist()]), "1").model
    oracle.assert_close(files.predict(model, path)[1], fitted(PLAIN))
    path = write([["v", "v", "noise", "y"], *rows[:, [1, 0, 1, 2]].tolist()])
    oracle.assert_close(fitted(path, drop=["1"]), fitted(PLAIN))
    with pytest.raises(ValueError, match="numbers: 1, 2"):
        fitted(path)


def test_labels_are_written_as_they_are_unless_to_a_terminal():
    names = np.array(["\U0001f469\u200d\U0001f52c", "a\u202eb\u00adc"])
    model, out = files.train(PLAIN.assign(y=names[VALUES % 2]), "y").model, io.BytesIO()
    files.write_predictions(model, PLAIN, out)
    assert {name[2:] for name in next(csv.reader(io.StringIO(out.getvalue().decode())))[1:]} == {
        *names
    }


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="lists the open files")
def test_no_scratch_file_is_open_when_it_is_removed(tmp_path, monkeypatch):
    still_open, remove = [], shutil.rmtree

    def watched(folder, **options):
        links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        still_open.append([link for link in links if link.startswith(str(folder))])
        remove(folder, **options)

    monkeypatch.setattr(shutil, "rmtree", watched)
    model = files.train(saved(tmp_path, VALUES), "y").model
    with pytest.raises(ValueError, match="label"):
        files.evaluate(model, saved(tmp_path, VALUES, y="maybe"))
    assert still_open == [[], []]
