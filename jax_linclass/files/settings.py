"""What a user may choose about training on a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from jax_linclass.choices import ScheduleName
from jax_linclass.files.features.selection import Choices
from jax_linclass.files.model import check_threshold
from jax_linclass.files.tables.format import Format


@dataclass(frozen=True)
class Descent:
    """Verified minibatch SGD in place of the optimum. `checkpoint` is a file to resume from."""

    schedule: ScheduleName = "cosine"
    rate: float = 0.3
    epochs: int = 30
    batch_size: int = 64
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        if self.schedule not in get_args(ScheduleName):
            raise ValueError(f"The schedule must be one of {get_args(ScheduleName)}.")
        if not (self.rate > 0 and self.epochs > 0 and self.batch_size > 0):
            raise ValueError("The rate, the epochs and the batch size must be positive.")

    def checkpoint_of(self, stage: str) -> Path | None:
        """The held-out run and the final run each have a file of their own."""
        path = self.checkpoint
        return path and Path(path if stage == "final" else f"{path}.{stage}")

    def rates(self, n_rows: int) -> Callable:
        import optax

        steps, rate = self.epochs * -(-n_rows // self.batch_size), self.rate
        return {
            "constant": optax.constant_schedule(rate),
            "cosine": optax.cosine_decay_schedule(rate, steps),
            "linear": optax.linear_schedule(rate, 0, steps),
            "exponential": optax.exponential_decay(rate, steps, 0.01),
            "warmup-cosine": optax.warmup_cosine_decay_schedule(0, rate, steps // 10, steps),
        }[self.schedule]


@dataclass(frozen=True)
class Settings:
    """How to train on a file. A column is given by its name, or by its number from 1.

    Attributes:
        use: the only columns to use, even if they look like identifiers.
        drop: columns to leave out.
        categories: columns whose values are categories, even if they are numbers.
        weight: a column of row weights.
        keep_case: whether "a" and "A" are different categories and classes.
        l2, l1: penalties on the encoded features. With neither, `l2` is 1 / rows.
        cv: the penalty to choose by cross-validation.
        descent: SGD's settings, if it is to be used.
        seed: for the held-out rows, the folds and SGD.
        numbers: columns whose values are numbers, even if they look like codes.
        pool: the fewest rows that a category needs to have a weight of its own.
        class_weight: "balanced" gives every class the same total weight.
        threshold: of two classes, the probability from which the second is predicted.
        positive: of two classes, the one to make the second, to which odds and `threshold` refer.
        group: a column that names each row's subject. A subject's rows are held out together, and
            standard errors allow for their dependence.
        sampling_weights: whether whole weights are sampling weights, and not counts of rows.
        firth: whether to make Firth's fit, which is finite even if the classes are separated.
    """

    use: Sequence[str] = ()
    drop: Sequence[str] = ()
    categories: Sequence[str] = ()
    weight: str | None = None
    keep_case: bool = False
    l2: float | None = None
    l1: float | None = None
    cv: Literal["l2", "l1"] | None = None
    descent: Descent | None = None
    seed: int = 0
    format: Format = field(default_factory=Format)
    numbers: Sequence[str] = ()
    pool: int = 0
    class_weight: Literal["balanced"] | None = None
    threshold: float | None = None
    positive: str | None = None
    group: str | None = None
    sampling_weights: bool = False
    firth: bool = False

    def __post_init__(self) -> None:
        check_threshold(self.threshold)
        for name in ("use", "drop", "categories", "numbers"):
            if isinstance(getattr(self, name), str):
                raise ValueError(f"{name} must be a list of columns, not one string.")
        if self.class_weight not in (None, "balanced"):
            raise ValueError(f'class_weight must be "balanced", not {self.class_weight!r}.')
        if self.cv not in (None, "l2", "l1"):
            raise ValueError(f"cv must be l2 or l1, not {self.cv!r}.")
        if self.cv and getattr(self, self.cv) is not None:
            raise ValueError(f"Give {self.cv} or choose it by cross-validation, not both.")
        if self.descent and (self.l1 or self.cv == "l1"):
            raise ValueError("SGD cannot reach the exact zeros of an L1 penalty. Drop one of them.")
        others = self.l2, self.l1, self.cv, self.descent, self.class_weight, self.sampling_weights
        if self.firth and (any(others) or self.group is not None):
            raise ValueError(
                "Firth's fit has its own penalty, and is for independent rows that count alike. So "
                "it takes no l2, l1, cv, SGD, group, class weights or sampling weights."
            )
        if not all(0 <= (penalty or 0) < float("inf") for penalty in (self.l2, self.l1)):
            raise ValueError("l2 and l1 must be finite and not negative.")

    @property
    def choices(self) -> Choices:
        unpenalised = self.firth or (self.l2 == 0 and not self.l1 and self.cv is None)
        columns = self.use, self.drop, self.categories, self.numbers
        return Choices(*columns, self.keep_case, self.pool, unpenalised, self.format)
