"""A progress bar on stderr, with a method for each kind of `progress` callback."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 5


@dataclass
class Bar:
    progress: Progress
    task: TaskID
    last_line: float = field(default_factory=time.monotonic)

    def count(self, done: int, total: int) -> None:
        self.show(f"{done:,} of {total:,}", completed=done, total=total)

    def iteration(self, number: int, objective: float, gap: float) -> None:
        proved = f", gap {gap:.1e}" if gap < float("inf") else ""
        self.show(f"step {number}, objective {objective:.7g}{proved}")

    def show(self, note: str, completed: int | None = None, total: int | None = None) -> None:
        self.progress.update(self.task, note=note, completed=completed, total=total)
        console, now = self.progress.console, time.monotonic()
        # A log file cannot be redrawn, so it gets a line now and then.
        if not console.is_terminal and now > self.last_line + SECONDS_BETWEEN_LINES:
            console.print(f"{self.progress.tasks[0].description}: {note}", markup=False)
            self.last_line = now


@contextmanager
def progress_bar(title: str, shown: bool = True, transient: bool = False) -> Iterator[Bar]:
    """A `transient` bar leaves nothing behind."""
    console = Console(stderr=True, quiet=not shown)
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[note]}")
    shown = shown and (console.is_terminal or not transient)
    progress = Progress(
        *columns, TimeElapsedColumn(), console=console, transient=transient, redirect_stdout=False
    )
    with progress if shown else nullcontext():
        yield Bar(progress, progress.add_task(title, total=None, note=""))
