"""The commands that use a saved model: `predict`, `evaluate` and `inspect`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option

from jax_linclass.cli import options, output
from jax_linclass.cli.output import say
from jax_linclass.output.atomic import replacing

if TYPE_CHECKING:
    from jax_linclass import files

MOST_CLASSES_SHOWN = 30


def predict(
    model: options.ModelFile,
    data: options.Data,
    out: Annotated[Path | None, Option(help="A file to write in place of stdout.")] = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Write CSV with one row per input row: `prediction`, then `p_<class>` per class."""
    from jax_linclass import files

    output.check_outputs([out], [model, data])
    loaded, form = files.load_model(model), files.Format(encoding, header, decimal, dates)
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as file:
        files.write_predictions(loaded, data, file, form, output.note)


def evaluate(
    model: options.ModelFile,
    data: options.Data,
    plots: options.Plots = None,
    as_json: options.AsJson = False,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Report accuracy, log loss, AUC, figures per class and the confusion matrix."""
    from jax_linclass import files

    pictures = output.plot_paths(plots, "confusion", "calibration")
    output.check_outputs(pictures.values(), [model, data])
    form = files.Format(encoding, header, decimal, dates)
    found = files.evaluate(files.load_model(model), data, form, output.note)
    per_class, names, confusion = found.per_class(), found.classes, found.confusion.astype(int)
    defined = per_class["auc"][~np.isnan(per_class["auc"])]
    auc = defined.mean() if len(defined) else np.nan
    if as_json:
        report = {"rows": found.n_rows, "accuracy": found.accuracy, "log_loss": found.log_loss}
        by_class = {name: {k: v[c] for k, v in per_class.items()} for c, name in enumerate(names)}
        output.print_json(
            report | {"auc": auc, "classes": names, "per_class": by_class, "confusion": confusion}
        )
    else:
        scores = f"accuracy {found.accuracy:.2%}, log loss {found.log_loss:.4f}, AUC {auc:.4f}"
        say(f"{found.n_rows:,} rows: {scores}")
        say()
        output.print_table(["class", *per_class], zip(names, *per_class.values()))
        if len(names) <= MOST_CLASSES_SHOWN:
            say()
            output.print_table(["true \\ predicted", *names], zip(names, *confusion.T))
    if pictures:
        from jax_linclass import plots as draw

        output.save_plot(draw.confusion(confusion, names), pictures["confusion"])
        output.save_plot(draw.calibration(found.probabilities, found.y), pictures["calibration"])


def inspect(
    model: options.ModelFile,
    top: Annotated[int, Option(min=1, help="Show this many terms, those of most effect.")] = 200,
    plots: options.Plots = None,
    image: Annotated[
        tuple[int, int] | None,
        Option(help="The height and width of the pictures that the rows are, if not square."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show the coefficients in the columns' own units, with any standard errors."""
    from jax_linclass import files

    pictures = output.plot_paths(plots, "weights")
    output.check_outputs(pictures.values(), [model])
    loaded = files.load_model(model)
    found = files.inspect(loaded)
    if as_json:
        about = {
            "target": loaded.target.name,
            "rows": loaded.n_rows,
            "l2": loaded.l2,
            "l1": loaded.l1,
        }
        output.print_json(about | found._asdict())
    else:
        _print_coefficients(loaded, found, top)
    if pictures:
        from jax_linclass import plots as draw
        from jax_linclass.files.inspection import weights_by_column

        figure = draw.weights(weights_by_column(loaded), image, loaded.classes)
        output.save_plot(figure, pictures["weights"])


def _print_coefficients(model: "files.Model", found: "files.Coefficients", top: int) -> None:
    terms, classes, values, errors = found
    what = "of each class" if len(classes) > 1 else "of {1!r} against {0!r}".format(*model.classes)
    days = " Dates count in days." * any(feature.kind == "date" for feature in model.features)
    say(f"{model.target.name}: log odds {what}, for each unit of a term.{days}")
    classes = classes if len(classes) > 1 else ["coefficient"]
    say(f"Fitted to {model.n_rows:,} rows with l2 = {model.l2:.3g} and l1 = {model.l1:.3g}.")
    if errors is None:
        say(f"There are no standard errors: {model.errors}.")
    elif model.l2:
        say("Standard errors include the penalty. For textbook values, train with --l2 0.")
    say()
    shown = [
        0,
        *(1 + np.sort(np.argsort(-np.abs(model.params.w).max(axis=1), kind="stable")[:top])),
    ]
    if errors is not None:
        classes = [title for name in classes for title in (name, "std. error")]
        values = np.stack([values, errors], axis=-1).reshape(len(values), -1)
    output.print_table(["term", *classes], [(terms[j], *values[j]) for j in shown])
    if len(shown) < len(terms):
        say(
            f"{len(terms) - len(shown):,} terms of less effect are not shown. See --top and --json."
        )
