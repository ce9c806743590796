"""The recipes of the bundled models, by model name."""

from brainseg.learning.training.recipes.anatomy import ANATOMY
from brainseg.learning.training.recipes.glioma import GLIOMA
from brainseg.learning.training.recipes.organs import ORGANS
from brainseg.learning.training.recipes.refiner import REFINER
from brainseg.learning.training.recipes.schwannoma import SCHWANNOMA, SCHWANNOMA_T2
from brainseg.learning.training.recipes.small_organs import SMALL_ORGANS
from brainseg.learning.training.recipes.weighting import WEIGHTING

RECIPES = {
    recipe.card.name: recipe
    for recipe in (
        ANATOMY,
        WEIGHTING,
        ORGANS,
        SMALL_ORGANS,
        SCHWANNOMA,
        SCHWANNOMA_T2,
        GLIOMA,
        REFINER,
    )
}
