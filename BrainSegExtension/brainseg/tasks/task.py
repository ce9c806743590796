"""A task as one object. Nothing outside this package decides anything by a task's key."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from brainseg.core.clicks import Click
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Extras, Thresholds, checked_prv_margin
from brainseg.core.findings import Finding
from brainseg.core.sequences import MAPS_OF, REVERSED_B0, STAND_ALONE, leader_of, title_of
from brainseg.core.settings import load_site
from brainseg.core.structures import Structure, structure_for
from brainseg.networks.card import ModelCard

if TYPE_CHECKING:  # the command lists its tasks without loading NumPy or torch
    import SimpleITK as sitk
    from torch import Tensor

    from brainseg.anatomy.regions import Anatomy
    from brainseg.core.grids import Grid
    from brainseg.core.record import Lesion, ResultRecord
    from brainseg.core.surroundings import Surroundings
    from brainseg.networks.device import Runner
    from brainseg.networks.model import Model
    from brainseg.tasks.exam import AlignedExam, Prediction, View

_SMALL_HEAD_CM3 = 1150
DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class PatchSettings:
    """How a task's U-Net is fine-tuned."""

    size: tuple[int, int, int] = (64, 64, 48)
    batch_size: int = 3
    may_be_mirrored: bool = True
    lesions_are_small: bool = False
    """The smallest lesion then counts as much as the largest."""


class Task(ABC):
    key: ClassVar[str]
    title: ClassVar[str]
    sequences: ClassVar[tuple[str, ...]]
    references: ClassVar[tuple[str, ...]] = ("t1c",)
    """Results lie on the grid of the first of these that is given."""
    thickest_optional_mm: ClassVar[float] = math.inf
    """An exam's further sequence is of no use with thicker slices."""
    aids: ClassVar[tuple[str, ...]] = ()
    """What else is looked for in an exam, in case a correction or a model can use it."""
    required: ClassVar[tuple[str, ...]] = ()
    """Further inputs that the task needs even if its model does not."""
    structures: ClassVar[tuple[Structure, ...]]
    presets: ClassVar[tuple[str, ...]] = ()
    """The keys of the guidelines by which its targets can be made."""
    smallest_lesion_cm3: ClassVar[float] = 0.005
    usually_operated: ClassVar[bool | None] = None
    """None for a task that does not ask whether there was an operation."""

    bundled_model: ClassVar[str]
    """For a later reference, that sequence's name is added to this one."""
    shares_models_of: ClassVar[str | None] = None
    takes_more_inputs: ClassVar[bool] = True
    field_of_view: ClassVar[str] = "the inside of the skull"
    patches: ClassVar[PatchSettings] = PatchSettings()

    label_aliases: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """A pattern for a label's name, and the structures that it is part of. The first one counts."""
    roi_aliases: ClassVar[Mapping[str, str]] = {}
    """What clinicians call a structure, as patterns apart by commas."""
    has_brats_labels: ClassVar[bool] = False
    """Otherwise, a label map is a mask of the first structure."""
    organs_drawn_on_one_side: ClassVar[bool] = False

    measure_titles: ClassVar[Mapping[str, str]] = {}
    follows_lesions_by_side: ClassVar[bool] = False
    followed_first: ClassVar[tuple[str, ...]] = ()
    """Of these, the first that was drawn leads a follow-up, and gets RANO's measurements."""

    nested: ClassVar[tuple[str, ...]] = ()
    """Structures of which each lies within the next."""
    hollow: ClassVar[str | None] = None
    """A structure that overlaps none of the nested ones."""
    click_voxel_mm: ClassVar[float | None] = None
    """For lesions that may lie in bone, the voxel size at which a click is followed."""

    @abstractmethod
    def checked_views(
        self, exam: AlignedExam, model: Model
    ) -> tuple[dict[str, View], list[Finding]]:
        """What the network sees, in training too. Refuses an exam that cannot be judged."""

    @abstractmethod
    def network_input(
        self, card: ModelCard, channels: Tensor, inside: Tensor, positions: Tensor, operated: bool
    ) -> Tensor:
        """What the task's U-Net is given for a view, or for a patch of one."""

    @abstractmethod
    def predict(self, exam: AlignedExam, model: Model, run: Runner) -> Prediction:
        """The probability of each structure."""

    def measures(self, masks: Mapping[str, sitk.Image]) -> dict[str, float]:
        """The figures that `measure_titles` names."""
        return {}

    def surroundings_of(self, exam: AlignedExam, side: str, run: Runner) -> Surroundings | None:
        """What `with_measures` needs for a lesion on that side."""
        return None

    def with_measures(
        self,
        key: str,
        lesions: Sequence[Lesion],
        mask: sitk.Image,
        around: Mapping[str, Surroundings],
    ) -> list[Lesion]:
        """A mask's lesions, with any measures besides their volumes."""
        return list(lesions)

    def coverage(self, head: Anatomy, grid: Grid) -> float:
        """How much of what the task needs an image shows, from 0 to 1."""
        from brainseg.core.masks import volume_cm3

        return min(volume_cm3(head.intracranial > 0.5) / _SMALL_HEAD_CM3, 1)

    def needed_among(self, names: Collection[str]) -> list[str]:
        """Those of these sequences without which it cannot run. Any one reference will do."""
        references = self.references[: not {*self.references[1:]}.intersection(names)]
        return [name for name in names if name in (*references, *self.required)]

    def reference_among(self, given: Container[str]) -> str:
        """The sequence on whose grid the results lie."""
        return next((name for name in self.references if name in given), self.references[0])

    def was_operated(self, said: bool | None) -> bool:
        if said is not None and self.usually_operated is None:
            raise BrainSegError(f"{self.title} does not ask whether there was an operation.")
        return bool(self.usually_operated if said is None else said)

    def structures_for(
        self, keys: Collection[str], by_rule: Container[str] = ()
    ) -> list[Structure]:
        """The structures of one result, the task's own first, as the site names them.

        Any that a rule drew says so in both of its names.
        """
        own = {structure.key: structure for structure in self.structures if structure.key in keys}
        others = (structure_for(key) for key in keys if key not in own)
        styled = map(load_site().styled, [*own.values(), *others])
        return [
            replace(
                s, title=f"{s.title} (rule-based)", roi_name=f"{s.roi_name}^RuleBased", by_rule=True
            )
            if s.key in by_rule
            else s
            for s in styled
        ]

    def structures_of(self, record: ResultRecord) -> list[Structure]:
        by_rule = [key for key, each in record.structures.items() if each.method == "rule-based"]
        return self.structures_for(record.structures, by_rule)

    def clickable(self, drawn: Iterable[str]) -> list[str]:
        """The keys that a click can correct, in a result that has these. Targets are grown."""
        keys = [*(s.key for s in self.structures), *filter(None, [self.hollow]), *drawn]
        return [
            key for key in dict.fromkeys(keys) if structure_for(key).role in ("lesion", "other")
        ]

    def checked_click(self, click: Click, drawn: Iterable[str]) -> Click:
        """With its structure's key, by whichever name the user gave."""
        key = load_site().key_named(click.structure)
        if key not in (known := self.clickable(drawn)):
            raise BrainSegError(
                f"A click is for one of {', '.join(known)}, not '{click.structure}'."
            )
        return replace(click, structure=key)

    def sample(self, name: str) -> Path:
        """One sequence of the task's simulated exam, or the `truth` of its first structure."""
        return Path(__file__).parents[1] / "samples" / f"simulated-{self.key}-{name}.nrrd"

    @property
    def sample_sequences(self) -> list[str]:
        return [name for name in self.sequences if self.sample(name).exists()]

    def checked_extras(self, extras: Extras) -> Extras:
        """Where there is only one preset, a margin is enough to ask for it."""
        has_margin = (extras.ctv_margin_mm, extras.ptv_margin_mm) != (None, None)
        if has_margin and extras.targets is None and len(self.presets) == 1:
            extras = replace(extras, targets=self.presets[0])
        choices = ", ".join(self.presets) or "none"
        if not extras.preset and (has_margin or extras.dti_guided):
            raise BrainSegError(f"Margins need a preset for the targets: {choices}.")
        if (settings := extras.target_settings) and settings.preset not in self.presets:
            raise BrainSegError(
                f"The preset '{settings.preset}' is not for this task, which takes: {choices}."
            )
        if extras.dti_guided and "p" not in self.sequences:
            raise BrainSegError("A DTI-guided CTV needs the p region of the task gbm-dti.")
        if (extras.p_threshold_percent, extras.q_threshold_percent) != (None, None):
            if "p" not in self.sequences:
                raise BrainSegError("The thresholds for p and q are for the task gbm-dti.")
            extras.thresholds(Thresholds())
        if extras.prv_margin_mm is not None:
            checked_prv_margin(extras.prv_margin_mm)
        return extras

    def check_inputs(self, card: ModelCard, given: Collection[str]) -> None:
        made = {name for kind in given for name in MAPS_OF.get(kind, ())}
        if twice := made.intersection(given):
            raise BrainSegError(
                f"Give the raw series or its ready maps ({', '.join(sorted(twice))}), not both."
            )
        needed = [
            self.reference_among(given),
            *self.required,
            *(n for n in card.inputs if n not in card.optional_inputs),
        ]
        needed += [leader_of(name) for name in given if name not in STAND_ALONE] + ["q"] * (
            "p" in given
        )
        if missing := dict.fromkeys(name for name in needed if name not in {*given, *made}):
            usual = {*self.required, self.reference_among(given)}
            is_models_own = any(name in card.inputs and name not in usual for name in missing)
            raise BrainSegError(
                f"Missing input: {', '.join(f'{title_of(name)} ({name})' for name in missing)}."
                + f" The model '{card.name}' takes: {', '.join(card.inputs)}." * is_models_own
            )
        known = dict.fromkeys([*self.sequences, *card.inputs])
        known |= dict.fromkeys([*map(leader_of, known), *[REVERSED_B0] * ("dwi" in given)])
        if unused := [name for name in given if known.keys().isdisjoint(MAPS_OF.get(name, [name]))]:
            raise BrainSegError(
                f"The model '{card.name}' does not use {' or '.join(unused)}. It takes: "
                f"{', '.join(known)}."
            )
