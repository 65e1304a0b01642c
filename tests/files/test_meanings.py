"""What a column of text means is decided in training, and what cannot be told is asked."""

import numpy as np
import pandas as pd
import pytest

from jax_linclass import files
from tests import oracle

RNG = np.random.default_rng(0)
Z = RNG.normal(size=400).round(3)
TABLE = pd.DataFrame({"z": Z, "w": Z[::-1] + 9, "y": 1 * (3 * Z + RNG.logistic(size=400) > 0)})


@pytest.fixture
def train(write):
    def train(table, target="y", **form):
        content = table if isinstance(table, str) else table.to_csv(index=False)
        return files.train(write(content), target, files.Settings(format=files.Format(**form)))

    return train


@pytest.fixture
def proba(write):
    return lambda trained, rows, **form: files.predict(
        trained.model, write(rows, "new.csv"), files.Format(**form)
    )[1]


def dated(spelling, start="1985-01-01", days=1500):
    return TABLE.assign(z=(pd.Timestamp(start) + pd.to_timedelta(Z * days, "D")).strftime(spelling))


@pytest.mark.parametrize(
    "levels",
    [
        ["042", "0042"],
        ["38.1", "038.1", "V30"],
        ["3+", "", "3", "1"],
        ["aa", "Aa", "AA"],
        ["1", "01"],
    ],
)
def test_distinct_codes_stay_distinct(levels, train):
    code = RNG.choice(levels, len(Z))
    assert train(TABLE.assign(code=code, y=code == levels[0])).held_out.accuracy == 1


def test_a_bound_is_its_number(train):
    ages = np.clip(50 + 20 * Z, 5, 90).astype(int)
    written = [{5: "<5", 90: "90+"}.get(age, age) for age in ages]
    oracle.assert_close(*(train(TABLE.assign(z=z)).model.params for z in (ages, written)))


def test_a_stored_style_holds_for_a_lone_cell_or_is_asked_about(train, proba):
    german = TABLE.assign(z=[f"{int(9000 + 1500 * z):,}".replace(",", ".") for z in Z])
    trained = train(german.to_csv(index=False, sep=";", decimal=","))
    oracle.assert_close(proba(trained, "z;w\n7.500;9\n"), proba(trained, "z;w\n7500;9\n"))
    plain, rows = train(TABLE), "z;w\n1.500;9\n0;8,5\n"
    with pytest.raises(ValueError, match=r"'1\.500'.*--decimal"):
        proba(plain, rows)
    oracle.assert_close(proba(plain, rows, decimal="point"), proba(plain, "z,w\n1.5,9\n0,8.5\n"))
    trained = train(dated("%d/%m/%Y"))
    oracle.assert_close(*proba(trained, "z,w\n01/06/1985,9\n1985-06-01,9\n"))
    with pytest.raises(ValueError, match="--dates"):
        proba(trained, "z,w\n01/06/1985,9\n06/13/1985,9\n")


@pytest.mark.parametrize(
    ("spelling", "start", "days"),
    [
        ("%m/%d/%y", "1968-01-01", 1500),
        ("%y-%m-%d", "2020-01-01", 100),
        ("%d/%m/%y", "2020-01-01", 100),
    ],
)
def test_two_digit_years(spelling, start, days, train):
    short, full = (train(dated(s, start, days)).model for s in (spelling, "%Y-%m-%d"))
    oracle.assert_close(files.inspect(short).values, files.inspect(full).values)


@pytest.mark.parametrize(
    ("first", "last", "what"),
    [
        ("cm,-,-\n", "", "units"),
        ("", f"{Z.sum():.2f},{TABLE.w.sum():.2f},{TABLE.y.sum()}\n", "totals"),
    ],
)
def test_odd_rows_are_asked_about(first, last, what, train, proba):
    header, body = TABLE.to_csv(index=False).split("\n", 1)
    content, clean = f"{header}\n{first}{body}{last}", train(TABLE)
    for use in (train, lambda rows: proba(clean, rows)):
        with pytest.raises(ValueError, match=f"{what}.*--odd-rows"):
            use(content)
    oracle.assert_close(train(content, odd_rows="skip").model.params, clean.model.params)
    assert len(proba(clean, content, odd_rows="keep")) == len(Z) + 1


def test_a_second_header_among_words(train):
    rows = [",".join(RNG.choice(["Yes", "No"], 3)) for _ in range(100)]
    with pytest.raises(ValueError, match="second header"):
        train("\n".join(["Tea?,Bike?,y", "Response,Response,Response", *rows]))


def test_every_row_gets_one_prediction(train, proba):
    broken = TABLE.rename(columns={"z": "Length\n(cm)"})
    assert len(proba(train(broken), broken.to_csv())) == len(Z)
    assert len(proba(train(TABLE), "z\tw\n\t\n1\t2\n\t\n")) == 3
    assert len(proba(train(TABLE[["z", "y"]]), 'z\n1\n\n2\n""\n')) == 4
    assert len(proba(train(TABLE.to_csv(index=False, header=False), "3"), "1,\n2,3\n")) == 2
    quoted = 'z\tnote\tw\n1\t"open\t2\n3\tok\t4\n5\tdisk 5"\t6\n'
    with pytest.raises(ValueError, match=r"line 2.*--no-quotes"):
        proba(train(TABLE), quoted)
    assert [len(proba(train(TABLE), quoted, quotes=q)) for q in (False, True)] == [3, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("town", ["Zürich", "€", "Genève"])
def test_a_lone_row_is_decoded_as_many_are(town, encoding, train, proba):
    trained = train(TABLE.assign(w=np.where(TABLE.y, town, "Bern")))
    assert proba(trained, f"z,w\n0,{town}\n".encode(encoding))[0, 1] > 0.9


def test_the_training_rows_own_strays_are_accepted(train, proba):
    z = [["unknown", "n.a.", "-", "none"][i] if i < 4 else z for i, z in enumerate(Z)]
    table = TABLE.assign(z=z, ticket=[f"QX {i}" if i % 4 == 0 else 7919 * i for i in range(len(Z))])
    trained = train(table)
    assert trained.columns["ticket"] == "left out: an identifier"
    oracle.assert_close(proba(trained, table[:4].to_csv()), proba(trained, table.to_csv())[:4])


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (lambda k: f"{k},-" if k % 2 else f"{k},00 €", lambda k: k),
        (lambda k: f"{k % 30} year" + "s" * (k % 30 != 1), lambda k: k % 30),
        (lambda k: f"{k}\u2019500.5 m²", lambda k: 1000 * k + 500.5),
        (lambda k: pd.Timestamp(k, unit="D").strftime("%m.%d.%Y"), lambda k: k),
        (lambda k: pd.Timestamp(k, unit="D").strftime("%A, %B %d, %Y"), lambda k: k),
        (lambda k: pd.Timestamp(k, unit="D").strftime("%d%b%Y 02:00 AM GMT+2"), lambda k: k),
    ],
)
def test_values_as_people_write_them(written, plain, train):
    whole = (100 + 20 * Z).astype(int).tolist()
    oracle.assert_close(
        *(train(TABLE.assign(z=[*map(f, whole)])).model.params for f in (written, plain))
    )


def test_what_could_be_off_by_a_factor_or_a_column_is_refused(train, proba):
    trained = train(TABLE.assign(z=[f"{50 + 10 * z:.0f}%" for z in Z]))
    with pytest.raises(ValueError, match="share or a percentage"):
        files.predict(trained.model, pd.DataFrame({"z": [0.53], "w": [9]}))
    with pytest.raises(ValueError, match="2 names, but its rows have 3"):
        proba(trained, "z,w\n31,9,1\n42,8,0\n")
    with pytest.raises(ValueError, match="looks like a header"):
        proba(train(TABLE[["z", "y"]].to_csv(index=False, header=False), "2"), "z\n1\n2\n")
    for footer in (f"Total,,{TABLE.y.sum()}\n,,\nSource: me,,\n", "Average,9.01,0.47\n"):
        with pytest.raises(ValueError, match=r"row 401 .* totals"):
            train(TABLE.to_csv(index=False) + footer)
    assert len(proba(train(TABLE[["z", "y"]]), "z\n1,5\n-2,5\n")) == 2


def test_pandas_own_types_match_their_text(train, proba):
    frame = TABLE.assign(
        z=pd.to_timedelta((100 + 20 * Z).round(), "D"),
        w=[w if i % 9 else "n.a." for i, w in enumerate(TABLE.w)],
        band=pd.cut(Z, [-9, 0, 9]),
        month=pd.to_datetime(np.where(TABLE.w > 9, "2020-01", "2020-02")).to_period("M"),
        time=pd.to_datetime(np.where(Z > 1, "2020-01-01 08:00", "2020-01-01 09:30")).time,
    )
    typed, written = files.train(frame, "y"), train(frame)
    expected = files.predict(typed.model, frame)[1]
    oracle.assert_close(proba(typed, frame.to_csv()), expected)
    oracle.assert_close(files.predict(written.model, frame)[1], expected)
