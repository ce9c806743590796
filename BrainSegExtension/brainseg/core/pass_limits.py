"""The figures that a site wants a model to reach before it accepts it."""

from dataclasses import dataclass

from brainseg.core.errors import BrainSegError
from brainseg.core.names import decimal_number
from brainseg.core.structures import structure_key

STATISTICS = ("median", "mean", "worst")
HIGHER_IS_BETTER = ("dice", "surface_dice")
_LOWER_IS_BETTER = (
    "hd95_mm", "assd_mm", "added_path_mm", "absolute_volume_error_percent", "lesions_missed",
    "false_lesions",
)  # fmt: skip


@dataclass(frozen=True)
class PassLimit:
    """One figure that a structure must reach over a cohort's cases.

    Example:
        >>> brainseg.PassLimit.parse("schwannoma", "worst_dice", "0.8")
    """

    structure: str
    metric: str
    value: float
    statistic: str = "median"

    @staticmethod
    def parse(structure: str, figure: str, value: object) -> "PassLimit":
        """`figure` is a metric, after `mean_` or `worst_` if the median is not meant."""
        statistic, _, metric = structure_key(figure).partition("_")
        if statistic not in STATISTICS:
            statistic, metric = STATISTICS[0], structure_key(figure)
        if metric not in (known := (*HIGHER_IS_BETTER, *_LOWER_IS_BETTER)):
            raise BrainSegError(f"'{figure}' is not a figure. Choose from: {', '.join(known)}.")
        highest = 1 if metric in HIGHER_IS_BETTER else 1e9
        try:
            if not 0 <= (number := decimal_number(str(value))) <= highest:
                raise ValueError
        except ValueError as error:
            raise BrainSegError(f"'{value}' cannot be a limit for {metric}.") from error
        return PassLimit(structure, metric, number, statistic)

    def is_met_by(self, figure: float) -> bool:
        return figure >= self.value if self.metric in HIGHER_IS_BETTER else figure <= self.value

    def __str__(self) -> str:
        bound = "at least" if self.metric in HIGHER_IS_BETTER else "at most"
        return f"{self.statistic} {self.metric} {bound} {self.value:g}"
