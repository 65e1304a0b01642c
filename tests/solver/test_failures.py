import contextlib
import pickle

import numpy as np
import pytest
from scipy import optimize, sparse

import jax_linclass as lc
from tests import oracle

X, Y = oracle.draw()


def changed(values, place, value):
    values = np.array(values, float)
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": changed(X, (7, 2), np.nan)}, "NaN at row 7, column 2"),
        ({"x": sparse.csr_array(changed(X, (7, 2), -np.inf))}, "infinity at row 7, column 2"),
        ({"x": X[:0], "y": Y[:0]}, "empty"),
        ({"x": X[:, 0]}, "shape"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"y": Y[1:]}, "200 rows"),
        ({"y": None}, "y is missing"),
        ({"y": 2 * Y - 1}, "label -1"),
        ({"y": changed(Y, 3, np.nan)}, "NaN at row 3"),
        ({"y": changed(Y, 3, 1.5)}, "1.5 at row 3"),
        ({"y": changed(Y, 3, 1e12)}, "at most 100,000"),
        ({"y": 2 * Y, "n_classes": 2}, "outside"),
        ({"y": np.ones((200, 2))}, "sum to 1"),
        ({"y": 0 * Y}, "one class"),
        ({"sample_weight": Y}, "one class"),
        ({"sample_weight": 0 * Y}, "zero in every row"),
        ({"sample_weight": changed(Y, 9, -2)}, "negative .* row 9"),
        ({"offset": np.zeros((200, 2))}, "offset needs 1"),
        ({"l2": -1}, "not negative"),
        ({"l1": [1, 2]}, "use path"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lc.fit(**({"x": X, "y": Y, "l2": 0.1} | arguments))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_separation_names_its_column(n_classes, unit):
    x, y = oracle.draw(n_classes)
    x[:, 2] = unit * ((y == 1) & (np.cumsum(y == 1) <= 3))
    with pytest.raises(lc.SeparationError, match="separated") as caught:
        lc.fit(x, y)
    assert caught.value.columns == [2]
    with pytest.raises(lc.SeparationError):
        lc.fit(x, np.digitize(x[:, 0] + x[:, 1], [0, 1][: n_classes - 1]))


def test_one_row_of_overlap_is_not_separation():
    x = X[np.argsort(X[:, 0])] * [1, 0, 0, 0]
    y = changed(np.arange(200) >= 100, [99, 100], [1, 0])
    oracle.assert_close(lc.fit(x, y).params.w[0], oracle.newton(x[:, :1], y)[0][0], 1e-5)


def test_iteration_limit_is_an_error_that_carries_the_result():
    with pytest.raises(lc.ConvergenceError, match="max_iter") as caught:
        lc.fit(X, Y, 0.01, max_iter=1)
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert (result.status, result.n_iter) == (lc.Status.ITERATION_LIMIT, 1)
    assert result.objective == pytest.approx(oracle.objective(result.params, X, Y, 0.01))


def is_separated(x, y):
    """By linear programming: can some margin rise while none falls?"""
    rows, classes = np.c_[x, np.ones(len(x))], np.eye(y.max() + 1)
    margins = np.array([np.kron(classes[c] - o, row) for row, c in zip(rows, y) for o in classes])
    best = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return best.fun < -1e-5


def test_separation_is_found_exactly_where_a_linear_program_finds_it():
    verdicts = []
    for seed in range(60):
        x, y = oracle.draw(3, seed, n=150)
        levels = np.random.default_rng(seed).choice(4, 150, p=[0.6, 0.3, 0.06, 0.04])
        x = np.c_[x, np.eye(4)[levels]]  # rare levels, and collinear with the bias
        verdicts.append(is_separated(x, y))
        with pytest.raises(lc.SeparationError) if verdicts[-1] else contextlib.nullcontext():
            lc.fit(x, y)
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("sentinel", [99999999, -1e12])
def test_a_huge_cell_is_not_separation(n_classes, sentinel):
    x, y = oracle.draw(n_classes)
    for row in range(4):
        assert lc.fit(changed(x, (row, 0), sentinel), y).objective < np.log(n_classes)


def test_labels_that_skip_a_class_need_n_classes():
    for data in [(X, Y + 1), (X, 2.0 * Y), ([(X[:9], 0 * Y[:9]), (X, 2 * Y)],)]:
        with pytest.raises(ValueError, match=r"no row of class [01].*n_classes=3"):
            lc.fit(*data, l2=0.1)
    with pytest.raises(ValueError, match="one class"):
        lc.fit(X, 0 * Y + 2, l2=0.1)


def test_integers_that_float64_would_blur_are_refused():
    steps = np.round(20 * X).astype(np.int64)
    with pytest.raises(ValueError, match="column 2"):
        lc.fit(steps + np.array([0, 0, 17 * 10**17, 0]), Y, 0.1)
    nanoseconds = 17 * 10**17 + steps * 10**12
    assert lc.fit(nanoseconds, Y).objective == pytest.approx(lc.fit(steps, Y).objective)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separation_names_the_dummy_and_not_the_others_of_its_category(n_classes):
    x, y = oracle.draw(n_classes)
    level = np.arange(200) % 5
    with pytest.raises(lc.SeparationError) as caught:
        lc.fit(np.c_[x, np.eye(5)[level]], np.where(level == 2, 0, y))
    assert caught.value.columns == [6]
