"""The network behind a click, on a crop around it. It serves every task, and any model's draft."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch

from brainseg.anatomy import atlas
from brainseg.anatomy.atlas import Region
from brainseg.core import geometry
from brainseg.core.clicks import Click
from brainseg.core.findings import Point, point_of
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid, Volume, resample, shrunk_for, values_on
from brainseg.core.masks import holds_point
from brainseg.networks.card import ModelCard
from brainseg.networks.device import Runner
from brainseg.networks.model import bundled_model
from brainseg.networks.tensors import grid_points
from brainseg.tasks.exam import AlignedExam
from brainseg.tasks.glioma_inputs import STANDS_IN_FOR, click_input, glioma_input
from brainseg.tasks.task import Task
from brainseg.tasks.views import inside_skull, within_reach

_SEQUENCES = ("t1c", "t1", "t2", "flair")
_VOXEL_MM = {"cavity": 1.2, "enhancing": 1.2, "core": 1.4, "flair": 1.6}
_BEYOND_SKULL_VOXELS = 5


class Refiner:
    """Prepares an exam once, so that each click samples only its own crop."""

    def __init__(
        self, task: Task, exam: AlignedExam, run: Runner, sequences: Sequence[str] = ()
    ) -> None:
        """`sequences` are those fit to use, if they have been checked already."""
        self._task, self._exam, self._run = task, exam, run
        self._model = bundled_model("refiner")
        finest = task.click_voxel_mm or min(_VOXEL_MM.values())
        names = sequences or self._usable()
        self._images = {name: shrunk_for(exam.images[name], finest) for name in names}
        regions = list(Region)[atlas.INTRACRANIAL]
        if task.click_voxel_mm:
            regions = [Region.BRAINSTEM, Region.CEREBELLUM, Region.CEREBRUM]
        self._levels = {name: exam.heads[name].level(*regions) for name in self._images}

    @cached_property
    def _head(self) -> sitk.Image:
        return sitk.BinaryDilate(self._exam.anatomy.intracranial > 0.5, [_BEYOND_SKULL_VOXELS] * 3)

    @property
    def card(self) -> ModelCard:
        return self._model.card

    def _usable(self) -> list[str]:
        """Without a sequence that the task would not use, since it looks like another."""
        names = [name for name in _SEQUENCES if name in self._exam.images]
        if len(names) == 1 or self._task.click_voxel_mm:
            return names[:1]
        views, _ = self._task.checked_views(self._exam, self._model)
        channels = dict(zip(_SEQUENCES, next(iter(views.values())).channels, strict=False))
        return [name for name in names if not np.isnan(channels[name]).all()]

    def is_in_head(self, point: Point) -> bool:
        return holds_point(self._head, point)

    def _kind_of(self, key: str) -> str:
        return key if key in self.card.outputs else STANDS_IN_FOR.get(key, "core")

    def crop_at(self, key: str, centre: Matrix, wide: bool) -> Grid:
        spacing = self._task.click_voxel_mm or _VOXEL_MM[self._kind_of(key)]
        pose = geometry.affine(self._exam.anatomy.pose[:3, :3], centre)
        return Grid.centred((64 if wide else 48,) * 3, spacing * (1.15 if wide else 1), pose)

    def probability(self, key: str, drawn: Volume, clicks: Sequence[Click], crop: Grid) -> Volume:
        """Of the structure `key` on `crop`, given its mask there and the clicks on it."""
        exam, kind = self._exam, self.card.outputs.index(self._kind_of(key))
        channels = np.full((len(_SEQUENCES), *drawn.shape), np.nan, np.float32)
        for name, image in self._images.items():
            values = resample(image, crop, outside=np.nan, pixel_type=sitk.sitkFloat32)
            above_air = sitk.GetArrayViewFromImage(values) - exam.heads[name].air_level
            channels[_SEQUENCES.index(name)] = above_air / self._levels[name]
        reference = channels[_SEQUENCES.index(exam.reference)]
        inside = (~np.isnan(reference)).astype(np.float32)
        if not self._task.click_voxel_mm:
            inside *= inside_skull(np.nan_to_num(values_on(exam.anatomy.intracranial, crop)))
        to_standard = np.linalg.inv(exam.anatomy.atlas_to_patient) @ crop.to_patient
        seen = glioma_input(
            self.card,
            torch.from_numpy(channels),
            torch.from_numpy(inside),
            grid_points(drawn.shape, to_standard, torch.device("cpu")),
            exam.operated or key == "cavity",
        )
        to_index = np.linalg.inv(crop.to_patient)
        near = [click for click in clicks if crop.contains(np.array(click.point))]
        added, removed = (
            [
                point_of(geometry.apply(to_index, click.point))
                for click in near
                if click.adds == adds
            ]
            for adds in (True, False)
        )
        inputs = torch.cat([seen, click_input(kind, torch.from_numpy(drawn), added, removed)])
        return self._run(self._model.network, inputs)[kind].sigmoid().numpy() * within_reach(
            inside, reference
        )
