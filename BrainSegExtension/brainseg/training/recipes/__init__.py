"""The recipes of the bundled models, by model name."""

from brainseg.training.recipes.anatomy import ANATOMY
from brainseg.training.recipes.glioma import GLIOMA
from brainseg.training.recipes.organs import ORGANS
from brainseg.training.recipes.schwannoma import SCHWANNOMA

RECIPES = {recipe.card.name: recipe for recipe in (ANATOMY, ORGANS, SCHWANNOMA, GLIOMA)}
