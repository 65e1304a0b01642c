"""The commands that apply a saved model: `predict` and `evaluate`."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    threshold: options.Threshold = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    quotes: options.Quotes = None,
    odd_rows: options.OddRows = None,
    sheet: options.Sheet = None,
) -> None:
    """Write CSV with one row per input row: `prediction`, then `p_<class>` per class."""
    from jax_linclass import files

    output.check_outputs([out], [model, data])
    loaded = _load(model, threshold)
    form = files.Format(encoding, header, decimal, dates, quotes, odd_rows, sheet)
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as file:
        files.write_predictions(loaded, data, file, form, output.note)


def evaluate(
    model: options.ModelFile,
    data: options.Data,
    plots: options.Plots = None,
    as_json: options.AsJson = False,
    threshold: options.Threshold = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    quotes: options.Quotes = None,
    odd_rows: options.OddRows = None,
    sheet: options.Sheet = None,
) -> None:
    """Report accuracy, log loss, AUC, figures per class and the confusion matrix."""
    from jax_linclass import files

    pictures = output.plot_paths(plots, "confusion", "calibration")
    output.check_outputs(pictures.values(), [model, data])
    form = files.Format(encoding, header, decimal, dates, quotes, odd_rows, sheet)
    found = files.evaluate(_load(model, threshold), data, form, output.note)
    report, names, confusion = output.scores(found), found.classes, found.confusion
    confusion = confusion if (confusion % 1).any() else confusion.astype(int)
    if as_json:
        output.print_json(report | {"classes": names, "confusion": confusion})
    else:
        say(
            "{rows:,} rows: accuracy {accuracy:.2%}, log loss {log_loss:.4f}, AUC {auc:.4f}".format(
                **report
            )
        )
        say()
        output.print_classes(report["per_class"], len(names))
        if len(names) <= MOST_CLASSES_SHOWN:
            say()
            output.print_table(["true \\ predicted", *names], zip(names, *confusion.T))
    if pictures:
        output.plot_scores(found, f"rows of {data.name}", pictures)


def _load(path: Path, threshold: float | None) -> "files.Model":
    from jax_linclass import files

    model = files.load_model(path)
    return model if threshold is None else replace(model, threshold=threshold)
