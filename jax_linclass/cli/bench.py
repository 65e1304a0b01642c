"""`jax-linclass bench`."""

import math
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from jax_linclass.choices import BenchTask, Precision
from jax_linclass.cli import options, output
from jax_linclass.cli.output import say


def bench(
    quick: Annotated[
        bool, Option("--quick", help="Smaller shapes, in under 30 s on two cores.")
    ] = False,
    shape: Annotated[
        list[str] | None, Option(metavar="ROWSxFEATURESxCLASSES", help="May be repeated.")
    ] = None,
    task: Annotated[
        list[str] | None, Option(help=f"Any of {', '.join(get_args(BenchTask))}.")
    ] = None,
    precision: Annotated[
        list[str] | None, Option(help=f"Any of {', '.join(get_args(Precision))}.")
    ] = None,
    as_json: options.AsJson = False,
    plot: Annotated[Path | None, Option(help="A file for the roofline plot.")] = None,
    compare: Annotated[
        tuple[Path, Path] | None, Option(help="Compare two saved --json runs, and run nothing.")
    ] = None,
) -> None:
    """Measure this device: its limits, then gradients, steps, epochs and `fit`."""
    from jax_linclass import bench as benchmark
    from jax_linclass.output.progress import progress_bar

    output.check_outputs([plot], compare or [])
    if compare:
        runs = [benchmark.load(path) for path in compare]
        lines = benchmark.compare(*runs)
        if as_json:
            output.print_json(lines)
        else:
            for name, saved in zip(("first", "second"), runs):
                say(f"{name}: {saved['device']}, JAX {saved['versions']['jax']}")
            output.print_table(list(lines[0]), [list(line.values()) for line in lines], left=3)
    else:
        with progress_bar("Measuring", transient=True) as bar:
            chosen: Any = {"tasks": _split(task), "precisions": _split(precision)}
            runs = [benchmark.run(quick, bar.count, shapes=shape or (), **chosen)]
        output.print_json(runs[0]) if as_json else _print(runs[0])
    if plot:
        output.save_plot(benchmark.roofline(runs[-1]), plot)


def _split(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",")]


def _three_digits(rate: float) -> str:
    return f"{rate:,.{max(2 - math.floor(math.log10(rate)), 0)}f}"


def _print(run: dict) -> None:
    rates = ", ".join(
        f"{rate / 1e9:,.0f} in {name}" for name, rate in run["matmul_flops_per_s"].items()
    )
    say(f"{run['device']}, JAX {run['versions']['jax']}")
    say(f"Memory: {run['bytes_per_s'] / 1e9:,.1f} GB/s. Matmul, GFLOP/s: {rates}.")
    say()
    titles = (
        "shape",
        "precision",
        "task",
        "compile s",
        "median ms",
        "spread",
        "Mrows/s",
        "GFLOP/s",
        "GB/s",
        "roofline",
        "peak MB",
        "error",
    )
    rows = [
        (
            *(r[key] for key in ("shape", "precision", "task")),
            f"{r['compile_s']:.2f}",
            f"{1e3 * r['median_s']:.2f}",
            f"{r['spread_s'] / r['median_s']:.0%}",
            _three_digits(r["rows_per_s"] / 1e6),
            *(_three_digits(r[key] / 1e9) for key in ("flops_per_s", "bytes_per_s")),
            f"{r['roofline_share']:.0%}",
            f"{r['peak_bytes'] / 1e6:,.0f}",
            f"{r['error']:.0e}",
        )
        for r in run["results"]
    ]
    output.print_table(titles, rows, left=3)
