"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option


def reading(text: str, *names: str) -> Any:
    return Option(*names, help=text, show_default=False)


Data = Annotated[Path, Argument(help="A CSV or TSV (also gzipped), Parquet, NPZ or LIBSVM file.")]
ModelFile = Annotated[Path, Argument(help="A model that `train` saved.")]
AsJson = Annotated[bool, Option("--json", help="Print the report as JSON.")]
Plots = Annotated[Path | None, Option(help="A folder to write plots to.")]
Encoding = Annotated[str | None, reading("The text encoding, if it is misjudged.")]
Header = Annotated[
    bool | None, reading("Whether the file names its columns, if that is misjudged.")
]
Decimal = Annotated[Literal["point", "comma"] | None, reading("The mark in 1,234 or 1.234.")]
Dates = Annotated[Literal["day-first", "month-first"] | None, reading("The order in 01/02/2024.")]
