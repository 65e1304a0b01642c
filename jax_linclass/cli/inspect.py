"""`jax-linclass inspect`."""

import csv
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option

from jax_linclass.cli import options, output
from jax_linclass.cli.output import say

if TYPE_CHECKING:
    from jax_linclass.files import Coefficients, Model
    from jax_linclass.functions.wald import Test

MOST_PLOTTED = MOST_POOLED = MOST_TESTS = 30
FIGURES = ("log_likelihood", "null_log_likelihood", "pseudo_r2", "aic", "bic")
FEWEST_PIXELS = 64
FIRTHS = "Firth's penalty"


def inspect(
    model: options.ModelFile,
    reference: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LEVEL", help="The level or class to set the others against."),
    ] = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="TERMS", help="Columns or terms to test together, separated by commas."),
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
    tests = _tests(found, test or [])
    if as_json:
        about: dict = {
            "target": loaded.target.name,
            "rows": loaded.n_rows,
            "l2": loaded.l2,
            "l1": loaded.l1,
        }
        if loaded.goodness is not None:
            about |= {name: getattr(found, name) for name in FIGURES}
            about["null_test"] = found.null_test._asdict()
        about["tests"] = {name: one._asdict() for name, one in tests.items()}
        derived = {name: getattr(found, name) for name in ("odds_ratio", "interval", "p_value")}
        output.print_json(
            about | found._asdict() | derived | {"reference": against, "pooled": loaded.pooled}
        )
    else:
        _print(loaded, found, against, [0, *np.sort(ranked[:top])])
        if tests:
            say()
            titles = ["terms tested together", "chi-squared", "degrees of freedom", "p"]
            output.print_table(titles, [(name, *one) for name, one in tests.items()])
    if pictures:
        scaled = files.inspect(loaded, wanted, standardised=True)
        _plot(loaded, scaled, against, ranked[: min(top, MOST_PLOTTED)], image, pictures)


def _tests(found: "Coefficients", asked: list[str]) -> dict[str, "Test"]:
    """Those that were asked for, after one for each column that has several coefficients."""
    tests: dict[str, Test] = {}
    model = found.model
    for feature in model.features if model.covariance is not None else ():
        own = (term == feature.name or term.startswith(f"{feature.name}=") for term in found.terms)
        places = np.flatnonzero([*own]).tolist()
        if len(places) * (len(model.classes) - 1) > 1 and len(tests) < MOST_TESTS:
            with suppress(ValueError):  # of too few groups
                tests[feature.name] = found.test(places)
    lines = csv.reader(asked, skipinitialspace=True)
    return tests | {", ".join(names): found.test(names) for names in lines}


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
    from jax_linclass.files.inspection import why_no_errors
    from jax_linclass.files.tables.table import listed
    from jax_linclass.functions.wald import odds

    dated = any(feature.reading and feature.reading.kind == "date" for feature in model.features)
    say(f"{model.target.name}: log odds for each unit of a term." + " Dates count in days." * dated)
    penalty = f"l2 = {model.l2:.3g} and l1 = {model.l1:.3g}"
    say(f"Fitted to {model.n_rows:,} rows with {FIRTHS if model.method == 'firth' else penalty}.")
    scaled = not model.class_weight and (model.weight is None or model.counts)
    for line in model.goodness.lines(scaled) if model.goodness else ():
        say(f"{line}.")
    if levels := [
        f"{name}={level}" for name, level in against.items() if name != model.target.name
    ]:
        say(f"Categories are set against {'; '.join(levels)}. See --reference.")
    for term, levels in model.pooled.items():
        say(f"{term} stands for {listed(levels, MOST_POOLED)}.")
    columns = {"coefficient": found.values, "odds ratio": found.odds_ratio}
    if found.standard_errors is None:
        say(f"There are no standard errors: {why_no_errors(model)}.")
    else:
        low, high = map(odds, found.interval)
        columns = {"coefficient": found.values, "std. error": found.standard_errors} | columns
        columns |= {"95% from": low, "to": high, "p": found.p_value}
        if found.profile is not None:
            say("Intervals and p-values are from the profile of the penalised likelihood.")
        elif model.method == "firth":
            why = (
                "the model is too large" if model.profile is None else "they need other references"
            )
            say(f"Intervals and p-values are Wald's. Profiles are better, but {why}.")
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
