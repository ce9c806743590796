"""What a user can set for a training run. Needs no torch, so the command can list it at once."""

import math
from dataclasses import dataclass

from brainseg.core.errors import BrainSegError

RECIPE_NAMES = ("fine-tune", "ermis2020", "rahmat2020", "wang2023")


@dataclass(frozen=True, kw_only=True)
class Training:
    """How to train. A number that is None is left to the recipe.

    Args:
        recipe: "fine-tune", or a paper's method: "ermis2020", "rahmat2020" or "wang2023".
        steps: How many batches to learn from.
        batch_size: The examples in a batch, for each process.
        learning_rate: The highest learning rate.
        seed: Decides the split and the examples.
        minutes: Stops the run after this long.
        folds: Cross-validates in this many folds first.
        inputs: Only these sequences.
        structures: Only these structures. One that BrainSeg does not know must be named here.
        start_from: The model to fine-tune, instead of the bundled one.
        name: The model's name on its card.
        paper_models: For "rahmat2020", which of the paper's models 1 to 16.
        pathway_each: For "rahmat2020", gives each input a pathway of its own.
        attention: For "wang2023", False leaves the attention modules out.
        deep_supervision: For "wang2023", False leaves their supervision out.
        check_only: Checks the cases, and does not train.
        skip_bad: Goes on without the cases that cannot be used.
        evaluate: Measures the model on held-out cases at the end.

    Raises:
        BrainSegError: If a value is out of range, or does not go with the recipe.

    Example:
        >>> brainseg.Training(steps=500, structures=("schwannoma", "cochlea"))
    """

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
