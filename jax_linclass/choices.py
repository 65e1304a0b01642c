"""The words that settings can take. They stand apart so that the command's help loads nothing."""

from typing import Literal

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]
OddRows = Literal["skip", "keep"]
BenchTask = Literal[
    "grad",
    "autodiff",
    "step",
    "verified",
    "epochs",
    "sweep",
    "fit",
    "scaling",
    "jit",
    "vmap",
    "probe",
]
Precision = Literal["float32", "float64", "tensorfloat32", "bfloat16"]
ScheduleName = Literal["constant", "cosine", "linear", "exponential", "warmup-cosine"]
