"""The flags that say what to do with the results of a backtest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from chidori_common.views.backtest_results.thresholds import Thresholds
from chidorictl.exits import UsageError

MinScore = Annotated[
    list[str] | None, Option(metavar="[NAME=]X", help="Fail if the mean of this score, or of any, is lower.")
]
MaxWorse = Annotated[str | None, Option(metavar="N[%]", help="Fail if more cases get worse or do not come to an end.")]
NoRegression = Annotated[bool, Option("--no-regression", help="Fail if a score is worse by more than chance.")]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write the results as JUnit XML.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write the results as one HTML page that works offline.")]


@dataclass(frozen=True, slots=True)
class ResultFlags:
    """The thresholds to check, and the files to write."""

    thresholds: Thresholds
    junit: Path | None
    report: Path | None

    @staticmethod
    def of(
        min_score: list[str] | None, max_worse: str | None, no_regression: bool, junit: Path | None, report: Path | None
    ) -> "ResultFlags":
        """Check the flags now, so that a mistake shows before the backtest has cost anything."""
        for path in (junit, report):
            if path and (path.is_dir() or not path.parent.is_dir()):
                raise UsageError(f"cannot write {path}; name a file in a folder that exists")
        try:
            return ResultFlags(Thresholds.parse(min_score or (), max_worse, no_regression=no_regression), junit, report)
        except ValueError as error:
            raise UsageError(str(error)) from None
