"""`jax-linclass train`."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from typer import Option

from jax_linclass.choices import ScheduleName
from jax_linclass.cli import options, output
from jax_linclass.cli.cache import use_compilation_cache
from jax_linclass.cli.output import say

if TYPE_CHECKING:
    from jax_linclass import files

MOST_LINES = 60
MOST_PATH_WEIGHTS = 2000  # a path takes twenty fits
Names = list[str] | None


def train_command(
    data: options.Data,
    out: Annotated[Path, Option(help="The model file to write.")],
    target: Annotated[
        str | None, Option(help="The column to predict: a name, or a number from 1.")
    ] = None,
    use: Annotated[Names, Option(help="Use only these columns, separated by commas.")] = None,
    drop: Annotated[Names, Option(help="Leave out these columns.")] = None,
    categories: Annotated[Names, Option(help="Treat these columns as categories.")] = None,
    numbers: Annotated[Names, Option(help="Treat these columns as numbers, not as codes.")] = None,
    pool: Annotated[int, Option(min=0, help="Pool the categories that have fewer rows.")] = 0,
    class_weight: Annotated[
        Literal["balanced"] | None, Option(help="Give all classes the same weight.")
    ] = None,
    threshold: options.Threshold = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="Of two classes, the one that odds refer to.")
    ] = None,
    weight: Annotated[str | None, Option(help="A column of row weights, such as counts.")] = None,
    sampling_weights: Annotated[
        bool, Option("--sampling-weights", help="Whole weights are not counts of rows.")
    ] = False,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep the rows of each subject on one side.")
    ] = None,
    keep_case: Annotated[bool, Option("--keep-case", help="Tell 'a' from 'A'.")] = False,
    l2: Annotated[float | None, Option(help="The L2 penalty. By default, 1 / rows.")] = None,
    l1: Annotated[float | None, Option(help="The L1 penalty.")] = None,
    firth: Annotated[
        bool, Option("--firth", help="Firth's fit, for small or separated samples.")
    ] = False,
    cv: Annotated[
        Literal["l2", "l1"] | None, Option(help="Choose this penalty by cross-validation.")
    ] = None,
    sgd: Annotated[bool, Option("--sgd", help="Use verified SGD, as the next five imply.")] = False,
    schedule: Annotated[ScheduleName | None, Option(help="By default, cosine.")] = None,
    rate: Annotated[float | None, Option(help="The highest learning rate; 0.3.")] = None,
    epochs: Annotated[int | None, Option(help="By default, 30.")] = None,
    batch_size: Annotated[int | None, Option(help="By default, 64.")] = None,
    checkpoint: Annotated[
        Path | None, Option(help="A file from which a killed run resumes.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="For the held-out rows, folds and SGD.")] = 0,
    plots: options.Plots = None,
    as_json: options.AsJson = False,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    quotes: options.Quotes = None,
    odd_rows: options.OddRows = None,
    sheet: options.Sheet = None,
) -> None:
    """Fit a model to a file, report on held-out rows, and save it."""
    from jax_linclass import files
    from jax_linclass.output.progress import progress_bar

    given: dict[str, Any] = {
        "schedule": schedule,
        "rate": rate,
        "epochs": epochs,
        "batch_size": batch_size,
        "checkpoint": checkpoint,
    }
    given = {name: value for name, value in given.items() if value is not None}
    descent = files.Descent(**given) if sgd or given else None
    form = files.Format(encoding, header, decimal, dates, quotes, odd_rows, sheet)
    columns = _split(use), _split(drop), _split(categories)
    more: Any = (
        _split(numbers),
        pool,
        class_weight,
        threshold,
        positive,
        group,
        sampling_weights,
        firth,
    )
    settings = files.Settings(*columns, weight, keep_case, l2, l1, cv, descent, seed, form, *more)
    pictures = output.plot_paths(
        plots, "history", "boundary", "confusion", "calibration", "path", "cross-validation"
    )
    saved = [descent.checkpoint_of(stage) for stage in ("held-out", "final") if descent]
    output.check_outputs([out, *pictures.values(), *saved], [data])

    use_compilation_cache()
    with progress_bar("Training", transient=True) as bar, _advising():
        trained = files.train(data, target, settings, output.note, bar.show)
    files.save_model(trained.model, out)
    for finished in filter(None, saved):
        finished.unlink(missing_ok=True)
    report = _report(trained) | {"model": str(out)}
    output.print_json(report) if as_json else _print(report)
    if pictures:
        _plot(trained, descent, pictures)


@contextmanager
def _advising() -> Iterator[None]:
    """The library's advice names its keywords, and here it is options that help."""
    from jax_linclass.solver.result import ConvergenceError, SeparationError
    from jax_linclass.training.history import TrainingError

    try:
        yield
    except SeparationError as error:
        raise ValueError(
            f"The classes are separated by {error.listed()}, so with no penalty there is no "
            "optimum. Use --firth for finite estimates and intervals, or leave columns out with "
            "--drop. If several levels are rare, --pool 30 joins them."
        ) from None
    except ConvergenceError:
        raise ValueError(
            "The fit could not prove that it reached the optimum. Raise --l2, or --drop columns "
            "that hold huge placeholder values or nearly repeat others."
        ) from None
    except TrainingError as error:
        raise ValueError(
            f"{str(error).partition('. ')[0]}. Lower --rate, or leave out SGD."
        ) from None


def _split(options: Names) -> list[str]:
    return [name for line in csv.reader(options or [], skipinitialspace=True) for name in line]


def _report(trained: "files.Trained") -> dict[str, Any]:
    model, held = trained.model, trained.held_out
    report: dict[str, Any] = {
        "rows": model.n_rows,
        "rows_without_target": trained.n_without_target,
        "classes": dict(zip(model.classes, trained.class_rows)),
        "columns": trained.columns,
        "features": len(model.params.w),
        "method": model.method,
        "l2": model.l2,
        "l1": model.l1,
        "class_weight": model.class_weight,
        "threshold": model.threshold,
        "cross_validated": trained.cross_validation is not None,
        "grad_error": None
        if trained.history is None
        else float(np.max(trained.history.grad_error)),
        "held_out": None,
        "baseline": None,
    }
    if held and trained.baseline:
        report["held_out"] = output.scores(held)
        report["baseline"] = dict(zip(("accuracy", "log_loss"), trained.baseline))
    return report


def _print(report: dict[str, Any]) -> None:
    columns: dict[str, list[str]] = {}
    for name, action in report["columns"].items():  # a wide table gets one line for each action
        columns.setdefault(action if len(report["columns"]) > MOST_LINES else name, []).append(name)
    rows = [(_shortened(names, 4), report["columns"][names[0]]) for names in columns.values()]
    output.print_table(["column", "treated as"], rows, left=2)
    say()
    say("Classes: " + _shortened([f"{name} ({n:,})" for name, n in report["classes"].items()], 30))
    say(f"{report['rows']:,} rows used; {report['rows_without_target']:,} with no target left out.")
    chosen = ", chosen by cross-validation" * report["cross_validated"]
    penalties = f"l2 = {report['l2']:.3g}, l1 = {report['l1']:.3g}"
    penalties = "Firth's penalty" if report["method"] == "firth" else penalties
    say(f"{report['features']:,} features; {penalties}{chosen}.")
    if report["class_weight"]:
        say("Classes weigh alike, so the probabilities are those of equally common classes.")
    if report["threshold"]:
        say(f"{[*report['classes']][1]!r} is predicted from p = {report['threshold']:g}.")
    if report["grad_error"] is not None:
        say(f"SGD's gradient matched jax.grad to {report['grad_error']:.1e} in every epoch.")
    say()
    if report["held_out"]:
        held = report["held_out"]
        scores = {"model": held, "majority baseline": report["baseline"] | {"auc": 0.5}}
        output.print_table(
            [f"on {held['rows']:,} held-out rows", "accuracy", "log loss", "AUC"],
            [
                (name, f"{s['accuracy']:.2%}", f"{s['log_loss']:.4f}", f"{s['auc']:.4f}")
                for name, s in scores.items()
            ],
        )
        say()
        output.print_classes(held["per_class"], MOST_LINES)
    else:
        say("No rows could be held out, so there is no honest accuracy to report.")
    say()
    say(f"Saved {report['model']}, fitted on all rows.")


def _shortened(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _plot(
    trained: "files.Trained", descent: "files.Descent | None", paths: dict[str, Path]
) -> None:
    from jax_linclass import plots
    from jax_linclass.output.progress import progress_bar
    from jax_linclass.research.path import path

    model, held, (x, y, weight, _) = trained.model, trained.held_out, trained.sample
    titles = [f"{term}, standardised" for term in model.terms] if x.shape[1] == 2 else None
    output.save_plot(
        plots.boundary(model.params, x, y, model.classes, titles, "training rows"),
        paths["boundary"],
    )
    if descent and trained.history:
        output.save_plot(
            plots.history(trained.history, descent.rates(trained.n_table_rows)), paths["history"]
        )
    if trained.cross_validation:
        output.save_plot(
            plots.cross_validation(trained.cross_validation), paths["cross-validation"]
        )
    if held:
        output.plot_scores(held, "held-out rows", paths)
    if model.params.w.size <= MOST_PATH_WEIGHTS:
        grid = {"l2": model.l2, "l1": "auto"} if model.l1 else {"l2": "auto"}
        with progress_bar("Path", transient=True) as bar, _advising():
            fits = path(
                x, y, sample_weight=weight, n_classes=len(model.classes), progress=bar.count, **grid
            )
        output.save_plot(plots.path(fits, model.terms, model.l1 or model.l2), paths["path"])
