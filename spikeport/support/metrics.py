"""How good a classifier's answers are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Scores:
    """`precision` and `recall` are for the classes that occur, by name.

    `confusion[true, predicted]` counts samples, where each has one class.
    """

    classes: list[str]
    accuracy: float
    precision: dict[str, float]
    recall: dict[str, float]
    confusion: np.ndarray | None = None

    @classmethod
    def of(cls, classes: list[str], labels: np.ndarray, predictions: np.ndarray) -> "Scores":
        size = len(classes)
        confusion = np.bincount(labels * size + predictions, minlength=size**2).reshape(size, size)
        sums = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
        return cls(
            classes, float(np.mean(labels == predictions)), *_shares(classes, *sums), confusion
        )

    @classmethod
    def of_names(cls, classes: list[str], labels: list[str], answers: list[str]) -> "Scores":
        """A label that is none of `classes` counts as unknown."""
        names = list(dict.fromkeys([*classes, UNKNOWN]))
        number = {name: index for index, name in enumerate(names)}
        numbered = ([number.get(x, number[UNKNOWN]) for x in each] for each in (labels, answers))
        return cls.of(names, *map(np.array, numbered))

    @classmethod
    def of_sets(cls, classes: list[str], present: np.ndarray, found: np.ndarray) -> "Scores":
        """From booleans shaped (samples, classes). A sample is right if its whole set is."""
        sums = (present & found).sum(axis=0), present.sum(axis=0), found.sum(axis=0)
        return cls(
            classes, float(np.all(present == found, axis=1).mean()), *_shares(classes, *sums)
        )

    @property
    def macro_f1(self) -> float:
        pairs = zip(self.precision.values(), self.recall.values(), strict=True)
        return float(np.mean([2 * p * r / (p + r) if p else 0 for p, r in pairs] or [0]))

    def to_dict(self) -> dict[str, Any]:
        confusion = None if self.confusion is None else self.confusion.tolist()
        return vars(self) | {"macro_f1": self.macro_f1, "confusion": confusion}


def _shares(
    classes: list[str], right: Any, actual: Any, claimed: Any
) -> tuple[dict[str, float], dict[str, float]]:
    precision, recall = (
        {
            name: float(right[at] / max(whole[at], 1))
            for at, name in enumerate(classes)
            if actual[at]
        }
        for whole in (claimed, actual)
    )
    return precision, recall
