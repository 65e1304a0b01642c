"""The entry point: the list of commands, and errors as one message."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings

import typer

from jax_linclass.cli import bench, demo, inspect, train, use
from jax_linclass.cli.output import note

app = typer.Typer(
    help="Logistic and softmax regression, from a file to a model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    train.train_command,
    use.predict,
    use.evaluate,
    inspect.inspect,
    bench.bench,
):
    app.command(command.__name__.removesuffix("_command"))(command)


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:  # which Python would report again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main() -> None:
    # Importing makes millions of objects that live to the end, and collecting them finds nothing.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that temporary files are removed
    if isinstance(sys.stdout.buffer, io.RawIOBase):  # under `python -u`, short writes go unnoticed
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer), sys.stdout.encoding)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", "Glyph .* missing from font")
    try:
        try:
            app(prog_name="jax-linclass")
        finally:
            _flush()
    except BrokenPipeError:
        sys.exit(1)
    except (ValueError, RuntimeError, OSError, MemoryError) as error:
        cause = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename is not None:
            cause = f"{error.filename}: {error.strerror}."
        note(f"Error: {cause}")
        sys.exit(1)
