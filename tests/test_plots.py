import io

import numpy as np
import optax
import pytest

import jax_linclass as lc
from jax_linclass import plots
from tests import oracle

NAMES = ["$\\broken{$", "_hidden", "[bold]"]


def test_names_stay_text_in_every_plot():
    x, y = oracle.draw(3)
    params = lc.Params(*oracle.newton(x, y))
    fits = lc.path(x, y, l2=[1, 0.1])
    figures = [
        plots.boundary(params, x, y, NAMES),
        plots.confusion(np.eye(3), NAMES),
        plots.weights(params.w, class_names=NAMES),
        plots.path(fits, [*NAMES, "x"]),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO())  # broken mathematics would raise here
        texts = [item.get_text() for item in figure.findobj(lambda item: hasattr(item, "get_text"))]
        assert "_hidden" in texts and "\\$\\broken{\\$" in texts


@pytest.mark.parametrize(("n_classes", "d"), [(2, 2), (2, 4), (3, 4)])
def test_points_lie_in_the_region_of_their_predicted_class(n_classes, d):
    x, y = oracle.draw(n_classes, d=d)
    params = lc.Params(*oracle.newton(x, y))
    predicted = oracle.proba(params, x).argmax(axis=1)
    axes = plots.boundary(params, x, predicted).axes[0]
    image, points = axes.images[0], axes.collections[0]
    low, high = np.reshape(image.get_extent(), (2, 2)).T
    column, row = np.round((points.get_offsets() - low) / (high - low) * 399).astype(int).T
    shown = image.to_rgba(image.get_array()[row, column])
    assert np.isclose(shown, points.get_facecolors()).all(axis=1).mean() > 0.98


def test_curves_show_the_right_numbers():
    history = lc.History(np.array([3.0, 2.0]), None, np.array([5, 10]), None)
    loss, rate = plots.history(history, optax.linear_schedule(1, 0, 10)).axes
    assert loss.lines[0].get_ydata().tolist() == [3, 2]
    assert rate.lines[0].get_ydata()[[0, -1]].tolist() == [1, 0]
    p = np.repeat([[0.8, 0.2], [0.1, 0.9]], 4, axis=0)
    curve = plots.calibration(p, [0, 0, 0, 1, 1, 1, 1, 1], bins=2).axes[0].lines[1]
    oracle.assert_close(curve.get_xydata(), np.array([[0.2, 0.25], [0.9, 1]]))


def test_several_runs_and_a_trail_on_the_surface():
    x, y = oracle.draw(d=1)
    optimum = lc.fit(x, y, 0.1)
    trail = lc.Params(np.array([[[-2.0]], [[0.0]], [[3.0]]]), np.array([[1.0], [-2.0], [0.5]]))
    axes = plots.trajectory({NAMES[1]: trail}, x, y, 0.1, optimum.params).axes[0]
    oracle.assert_close(axes.lines[0].get_xydata(), np.c_[trail.w[:, 0], trail.b])
    assert axes.collections[0].levels[0] == pytest.approx(optimum.objective, abs=2e-3)
    seeds = lc.History(np.array([[3.0, 2.0], [4.0, 1.5]]), None, np.array([[5, 10]] * 2), None)
    axes = plots.history(dict.fromkeys(NAMES[:2], seeds), optimum=1).axes[0]
    assert [line.get_ydata().tolist() for line in axes.lines] == [[2, 1], [3, 0.5]] * 2
    assert [text.get_text() for text in axes.get_legend().texts] == ["\\$\\broken{\\$", "_hidden"]
