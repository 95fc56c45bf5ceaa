"""What a model predicts, and which rows of a log show it."""

from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True)
class Target:
    """A quantity that a model predicts.

    Attributes:
        task: Its name in metrics.json.
        output: The name of its prediction in the SavedModel.
        observed_rows: The rows whose label is known.
        population: The rows that the prediction is meant for, in words.
        column: The column that holds the label.
        suffix: What its outputs end in, if it is not the first of several conversions.
        link: The scale on which a network predicts it.
        loss: The loss between a network's output and the label.
    """

    task: str
    output: str
    observed_rows: Literal["clicked", "rated", "shown"]
    population: str
    column: str = ""
    suffix: str = ""
    link: Literal["logit"] = "logit"
    loss: Literal["cross_entropy"] = "cross_entropy"

    @classmethod
    def of_task(cls, task: str) -> Target:
        """The target that a stored run names."""
        return next(target for target in (CONVERSION, RATING, CLICK) if target.task == task)

    def in_column(self, column: str) -> Self:
        return replace(self, column=column)

    def beside(self, column: str) -> Self:
        """The target of a further conversion."""
        return replace(self, column=column, output=f"{self.output}_{column}", suffix=f"_{column}")

    @property
    def needs_click(self) -> bool:
        """Whether a row must be clicked, and not only shown, for its label to be known."""
        return self.observed_rows == "clicked"

    @property
    def is_click(self) -> bool:
        return self.output == "ctr"

    @property
    def is_rating(self) -> bool:
        return self.observed_rows == "rated"


CONVERSION = Target("conversions", "cvr", "clicked", "the shown rows and the blocked region")
RATING = Target("ratings", "cvr", "rated", "all pairs")
CLICK = Target("clicks", "ctr", "shown", "the shown rows and any that were not shown")
