"""The options with which `log` and `report` select rows."""

from typing import Annotated

from typer import Option

SinceOption = Annotated[
    str | None, Option(help="A date or time (local unless it has an offset), `today`, or an age such as 2h.")
]
UntilOption = Annotated[str | None, Option(help="Like --since. A date alone means its midnight.")]
SourcesOption = Annotated[list[str] | None, Option(help="Only this source. Repeatable.")]
ExcludeOption = Annotated[
    list[str] | None, Option(metavar="LABEL", help="Leave out the periods in which this was detected. Repeatable.")
]
LimitOption = Annotated[
    list[str] | None,
    Option(metavar="[PERIOD=]DB", help="A limit on LAeq in dB SPL, like 55 or night=45. Repeatable."),
]
LimitIntervalOption = Annotated[
    str | None, Option(help="The averaging time for --limit; 1d means each whole period.", show_default="15m")
]
