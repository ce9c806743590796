"""What a user can set for a training run. Needs no torch, so the command can list it at once."""

import math
from dataclasses import dataclass

from brainseg.errors import BrainSegError

RECIPE_NAMES = ("fine-tune", "ermis2020", "rahmat2020", "wang2023")


@dataclass(frozen=True, kw_only=True)
class Training:
    """docs/training.md describes each. None leaves a number to the recipe."""

    recipe: str = "fine-tune"
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    minutes: float = math.inf
    folds: int = 0
    inputs: tuple[str, ...] = ()
    structures: tuple[str, ...] = ()
    start_from: str | None = None
    name: str | None = None
    paper_models: tuple[int, ...] = ()
    pathway_each: bool = False
    attention: bool = True
    deep_supervision: bool = True
    check_only: bool = False
    skip_bad: bool = False
    evaluate: bool = True

    def __post_init__(self) -> None:
        if self.recipe not in RECIPE_NAMES:
            raise BrainSegError(f"'{self.recipe}' is not one of: {', '.join(RECIPE_NAMES)}.")
        for name in ("steps", "batch_size", "learning_rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise BrainSegError(f"The {name.replace('_', ' ')} must be above 0.")
        if self.seed < 0 or not self.minutes >= 0:
            raise BrainSegError("The seed and the minutes cannot be negative.")
        if self.folds < 0 or self.folds == 1:
            raise BrainSegError("Cross-validation needs at least 2 folds.")
        if not set(self.paper_models) <= set(range(1, 17)):
            raise BrainSegError("The paper's models are numbered 1 to 16.")
        if self.paper_models and (self.inputs or self.structures):
            raise BrainSegError("The paper's models have their own inputs and structures.")
        for recipe, what, used in (
            ("fine-tune", "A starting model", self.start_from),
            (
                "rahmat2020",
                "A paper model or a pathway each",
                self.paper_models or self.pathway_each,
            ),
            ("wang2023", "An ablation", not (self.attention and self.deep_supervision)),
        ):
            if used and self.recipe != recipe:
                raise BrainSegError(f"{what} is only for the recipe {recipe}.")
