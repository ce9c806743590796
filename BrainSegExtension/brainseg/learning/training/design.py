"""What a run will train, given the options and what the cohort has."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import MAPS_OF, leader_of
from brainseg.core.settings import load_site
from brainseg.core.structures import STRUCTURES, structure_key
from brainseg.learning.training.options import Training
from brainseg.learning.training.recipes import papers
from brainseg.learning.training.recipes.fine_tune import fine_tuning, widened
from brainseg.learning.training.recipes.recipe import Recipe
from brainseg.learning.training.stored_views import Patches
from brainseg.networks.card import ModelCard
from brainseg.networks.model import Model, build_network, load_model, save_model
from brainseg.tasks.model_choice import card_for, model_folder, model_for
from brainseg.tasks.task import Task
from brainseg.workflows.cases.case import Case, Cohort, Picks, key_and_rater


@dataclass(frozen=True)
class Design:
    """`viewer` has every input that any member needs, and decides how cases are prepared."""

    task: Task
    options: Training
    viewer: Model
    structures: list[str]
    members: dict[str, tuple[list[str], list[str]]]
    """The inputs and outputs of each network, by its folder. Only rahmat2020 has several."""
    start: Model | None = None
    """The model that is fine-tuned, as it was."""
    passed_over: list[str] = field(default_factory=list)

    @property
    def held(self) -> list[str]:
        """The starting model's outputs that are not being taught."""
        return (
            [k for k in self.start.card.outputs if k not in self.structures] if self.start else []
        )

    def part_of(self, case: Case) -> Case:
        """Only the images and contours that this run uses."""
        chosen = {name.lower() for name in self.options.inputs} or {*self.viewer.card.inputs}
        chosen |= {
            self.task.reference_among(case.images),
            *self.task.required,
            *map(leader_of, chosen),
        }
        chosen |= {kind for kind, maps in MAPS_OF.items() if maps[0] in chosen}
        chosen |= {"q"} if "p" in chosen else set()
        return replace(
            case,
            images={name: image for name, image in case.images.items() if name in chosen},
            drawings={key: each for key, each in case.drawings.items() if key in self.structures},
        )

    def recipe(self, member: str, cases: int, learned_from: str) -> Recipe[Patches]:
        options, (inputs, outputs) = self.options, self.members[member]
        card = replace(
            self.viewer.card,
            name=options.name or f"{self.task.key}-{options.recipe}",
            inputs=inputs,
            outputs=outputs,
            learned_from=learned_from,
            training={"recipe": options.recipe},
            accuracy={},
            format_version=ModelCard.format_version,
        )
        if self.start:
            before = self.start.card
            recipe = fine_tuning(
                self.task, card, (inputs, outputs) != (before.inputs, before.outputs)
            )
        else:
            recipe = _paper_recipe(card, options, cases)
        given = {n: getattr(options, n) for n in ("steps", "batch_size", "learning_rate")}
        recipe = replace(recipe, **{n: value for n, value in given.items() if value is not None})
        training = recipe.card.training | {"learning_rate": recipe.learning_rate}
        return replace(recipe, card=replace(recipe.card, training=training))


def design_of(task: Task, cohort: Cohort, options: Training, picks: Picks) -> Design:
    cases = cohort.cases
    drawn = dict.fromkeys(key for case in cases for key in case.drawings)
    # The name of a mask file may be a patient's, and must not reach the model's card unasked.
    named = {key_and_rater(name)[0] for name in (*picks.rois, *picks.labels)}
    named |= {*STRUCTURES, *(s.key for s in task.structures), *load_site().styles}
    if options.start_from:
        named |= {*card_for(task, model_folder(task, options.start_from)).outputs}
    usual = [key for key in drawn if key in named or cohort.declares_structures]
    design = _design(task, cases, options, list(drawn), usual)
    unasked = not (options.structures or options.paper_models)
    return replace(design, passed_over=[key for key in drawn if key not in usual and unasked])


def _design(
    task: Task, cases: list[Case], options: Training, drawn: list[str], usual: list[str]
) -> Design:
    structures = [structure_key(name) for name in options.structures]
    table = {f"model-{n:02}": papers.RAHMAT_TABLE_1[n] for n in sorted(options.paper_models)}
    structures = list(dict.fromkeys(structures or [key for _, key in table.values()] or usual))
    if options.recipe == "ermis2020" and not options.structures and "cavity" in structures:
        structures = ["cavity"]
    if (lacking := [key for key in structures if key not in drawn]) or not structures:
        raise BrainSegError(
            f"No case has a contour of {', '.join(lacking or [s.key for s in task.structures])}. "
            "Each needs masks/KEY.nii.gz, or an RTSTRUCT under --data."
        )
    inputs = [name.lower() for name in options.inputs] or _usual_inputs(task, cases, options.recipe)
    inputs = list(dict.fromkeys([name for names, _ in table.values() for name in names] or inputs))
    if absent := [name for name in inputs if not any(name in case.available for case in cases)]:
        raise BrainSegError(f"No case has the input {', '.join(absent)}.")

    if options.recipe == "fine-tune":
        start = model_for(task, model_folder(task, options.start_from, inputs))
        inputs = [
            n for n in inputs if n not in ("p", "q") or {"p", "q"} & {*structures, *options.inputs}
        ]
        viewer = widened(start, task, inputs, structures)
        members = {"": (viewer.card.inputs, viewer.card.outputs)}
        return Design(task, options, viewer, structures, members, start)
    members = {name: (names, [key]) for name, (names, key) in table.items()}
    if options.recipe == "rahmat2020" and len(structures) > 1:
        members = members or {f"model-{key}": (inputs, [key]) for key in structures}
    card = ModelCard(
        name="",
        task=task.key,
        network={"kind": options.recipe},
        inputs=inputs,
        outputs=structures,
        spacing_mm=1.0,
        normalisation="mean 0, deviation 1",
        learned_from="",
        terms="Those of the cases that it learned from.",
    )
    card = _paper_recipe(card, options, 1).card
    viewer = Model(card, build_network(card.network))
    return Design(task, options, viewer, structures, members or {"": (inputs, structures)})


def _usual_inputs(task: Task, cases: list[Case], recipe: str) -> list[str]:
    """Fine-tuning copes with a sequence that some cases lack. The papers' networks do not."""
    if not task.takes_more_inputs:
        return [max(task.references, key=lambda name: sum(name in c.available for c in cases))]
    enough = any if recipe == "fine-tune" else all
    names = (name for name in task.sequences if name not in MAPS_OF)
    return [name for name in names if enough(name in case.available for case in cases)]


def _paper_recipe(card: ModelCard, options: Training, cases: int) -> Recipe[Patches]:
    if options.recipe == "ermis2020":
        return papers.ermis2020(card)
    if options.recipe == "rahmat2020":
        return papers.rahmat2020(card, options.pathway_each)
    return papers.wang2023(card, cases, options.attention, options.deep_supervision)


def merge_members(design: Design, out: Path) -> dict[str, Path]:
    """The models of a finished run by title. DeepMedics that go together become one model.

    As in the paper, models 1-4, 5-8, 9-12 and 13-16 go together. The first title's is `out/model`.
    """
    if list(design.members) == [""]:
        return {"trained": out / "model"}
    groups: dict[str, list[str]] = {}
    for name in design.members:
        first = (int(name[-2:]) - 1) // 4 * 4 + 1 if design.options.paper_models else 0
        groups.setdefault(f"models-{first:02}-{first + 3:02}" if first else "trained", []).append(
            name
        )
    best_first = sorted(groups, key=lambda title: title != "models-05-08")
    folders = {title: out / (title if at else "model") for at, title in enumerate(best_first)}
    for title, folder in folders.items():
        _save_merged([load_model(out / name / "model") for name in groups[title]], folder)
    return folders


def _save_merged(models: list[Model], folder: Path) -> None:
    first = models[0].card
    inputs = list(dict.fromkeys(name for model in models for name in model.card.inputs))
    members = [[inputs.index(name) for name in model.card.inputs] for model in models]
    weights = {
        name.replace("members.0.", f"members.{number}.", 1): tensor
        for number, model in enumerate(models)
        for name, tensor in model.network.state_dict().items()
    }
    outputs = [key for model in models for key in model.card.outputs]
    card = replace(
        first, inputs=inputs, outputs=outputs, network=first.network | {"members": members}
    )
    save_model(folder, card, weights)
