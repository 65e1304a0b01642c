"""`jax-linclass inspect`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option

from jax_linclass.cli import options, output
from jax_linclass.cli.output import say

if TYPE_CHECKING:
    from jax_linclass.files import Coefficients, Model

MOST_PLOTTED = MOST_POOLED = 30
FEWEST_PIXELS = 64


def inspect(
    model: options.ModelFile,
    reference: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LEVEL", help="The level or class to set the others against."),
    ] = None,
    top: Annotated[int, Option(min=1, help="Show this many terms, those of most effect.")] = 200,
    plots: options.Plots = None,
    image: Annotated[
        tuple[int, int] | None,
        Option(help="The height and width of the pictures that the rows are, if not square."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the coefficients in the columns' own units, with odds ratios and any intervals."""
    from jax_linclass import files
    from jax_linclass.files.inspection import ranked_terms, reference_levels

    pictures = output.plot_paths(plots, "coefficients", "weights")
    output.check_outputs(pictures.values(), [model])
    loaded = files.load_model(model)
    wanted = dict(_split(pair, loaded) for pair in reference or [])
    found, against = files.inspect(loaded, wanted), reference_levels(loaded, wanted)
    ranked = 1 + np.argsort([-size for _, size in ranked_terms(loaded, wanted)], kind="stable")
    if as_json:
        about = {
            "target": loaded.target.name,
            "rows": loaded.n_rows,
            "l2": loaded.l2,
            "l1": loaded.l1,
        }
        derived = {name: getattr(found, name) for name in ("odds_ratio", "interval", "p_value")}
        output.print_json(
            about | found._asdict() | derived | {"reference": against, "pooled": loaded.pooled}
        )
    else:
        _print(loaded, found, against, [0, *np.sort(ranked[:top])])
    if pictures:
        scaled = files.inspect(loaded, wanted, standardised=True)
        _plot(loaded, scaled, against, ranked[: min(top, MOST_PLOTTED)], image, pictures)


def _split(pair: str, model: "Model") -> tuple[str, str]:
    """A name may hold the sign too, and so may a level."""
    if "=" not in pair:
        raise ValueError(f"--reference takes COLUMN=LEVEL, not {pair!r}.")
    names = (name for name in model.columns if pair.startswith(f"{name}="))
    name = max(names, key=len, default=pair.partition("=")[0])
    return name, pair[len(name) + 1 :]


def _titles(model: "Model", found: "Coefficients", against: dict[str, str]) -> list[str]:
    other = against.get(model.target.name, "the average class")
    return [f"{name} against {other}" for name in found.classes]


def _print(model: "Model", found: "Coefficients", against: dict[str, str], shown: list) -> None:
    from jax_linclass.files.tables.table import listed
    from jax_linclass.functions.wald import odds

    dated = any(feature.reading and feature.reading.kind == "date" for feature in model.features)
    say(f"{model.target.name}: log odds for each unit of a term." + " Dates count in days." * dated)
    say(f"Fitted to {model.n_rows:,} rows with l2 = {model.l2:.3g} and l1 = {model.l1:.3g}.")
    if levels := [
        f"{name}={level}" for name, level in against.items() if name != model.target.name
    ]:
        say(f"Categories are set against {'; '.join(levels)}. See --reference.")
    for term, levels in model.pooled.items():
        say(f"{term} stands for {listed(levels, MOST_POOLED)}.")
    columns = {"coefficient": found.values, "odds ratio": found.odds_ratio}
    if found.standard_errors is None:
        reason = model.errors if isinstance(model.errors, str) else "train the model again for them"
        say(f"There are no standard errors: {reason}.")
    else:
        low, high = map(odds, found.interval)
        columns = {"coefficient": found.values, "std. error": found.standard_errors} | columns
        columns |= {"95% from": low, "to": high, "p": found.p_value}
        if model.n_groups:
            say(f"Standard errors are clustered by {model.n_groups:,} groups.")
        if model.l2:
            say("Standard errors include the penalty. For textbook values, train with --l2 0.")
    for c, title in enumerate(_titles(model, found, against)):
        say()
        rows = [(found.terms[j], *(values[j, c] for values in columns.values())) for j in shown]
        output.print_table([title, *columns], rows)
    if hidden := len(found.terms) - len(shown):
        say(f"{hidden:,} terms of less effect are not shown. See --top and --json.")


def _plot(
    model: "Model",
    found: "Coefficients",
    against: dict[str, str],
    rows: np.ndarray,
    image: tuple[int, int] | None,
    paths: dict[str, Path],
) -> None:
    from jax_linclass import plots
    from jax_linclass.files.features.encoding import Category
    from jax_linclass.files.inspection import weights_by_column

    has_errors = found.standard_errors is not None
    interval = tuple(end[rows] for end in found.interval) if has_errors else None
    label = (
        "log odds"
        + " with 95% intervals" * has_errors
        + ", per standard deviation or against the reference level"
    )
    terms, titles = [found.terms[j] for j in rows], _titles(model, found, against)
    figure = plots.coefficients(found.values[rows], interval, terms, titles, label)
    output.save_plot(figure, paths["coefficients"])
    weights = weights_by_column(model)
    square = math.isqrt(len(weights)) ** 2 == len(weights) >= FEWEST_PIXELS
    if image and math.prod(image) != len(weights):
        raise ValueError(f"--image {image[0]} {image[1]} does not make {len(weights):,} columns.")
    if image or (square and not any(isinstance(f, Category) for f in model.features)):
        output.save_plot(plots.weights(weights, image, model.classes), paths["weights"])
