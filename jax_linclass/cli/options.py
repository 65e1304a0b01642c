"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jax_linclass import choices


def reading(text: str, *names: str) -> Any:
    return Option(*names, help=text, show_default=False)


Data = Annotated[Path, Argument(help="Delimited text, a workbook, Parquet, NPZ or LIBSVM.")]
ModelFile = Annotated[Path, Argument(help="A model that `train` saved.")]
AsJson = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Plots = Annotated[Path | None, Option(help="A folder to write plots to.")]
Encoding = Annotated[str | None, reading("The text encoding, if it is misjudged.")]
Header = Annotated[
    bool | None, reading("Whether the file names its columns, if that is misjudged.")
]
Decimal = Annotated[choices.DecimalMark | None, reading("The mark in 1,234 or 1.234.")]
Dates = Annotated[choices.DateOrder | None, reading("The order in 01/02/03.")]
Quotes = Annotated[bool | None, reading("Whether quote marks enclose fields or are plain text.")]
OddRows = Annotated[choices.OddRows | None, reading("For rows like units, totals or a header.")]
Sheet = Annotated[str | None, reading("A workbook's sheet: a name, or a number from 1.")]
Threshold = Annotated[
    float | None, reading("Predict the second of two classes from this probability up.")
]
