"""GTV, CTV and PTV, from the structures as they stand."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import or_

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Preset
from brainseg.core.grids import Grid, resample
from brainseg.core.masks import cropped, mask_on, pasted, volume_cm3, without_holes
from brainseg.core.tidying import without_pinholes, without_specks
from brainseg.planning.barriers import Barriers, Reach, reachable
from brainseg.planning.margins import distance_from, grown, within

OPTIC_PATHWAY = ("optic_nerve_l", "optic_nerve_r", "chiasm")
_P_REGION_MARGIN_MM = 5.0
_LEAST_OEDEMA_CM3 = 1.0
_PINHOLE_MM2, _SPECK_CM3 = 50.0, 0.1


class Targets:
    """Grown once, and then written on any grid: the MR's, the planning image's or a reformat.

    `organs` are masks on any grid, at which a preset may trim the CTV.
    """

    def __init__(
        self,
        masks: Mapping[str, sitk.Image],
        gross_keys: Sequence[str],
        preset: Preset,
        barriers: Barriers,
        dti_guided: bool = False,
        keep: Collection[str] = (),
        organs: Mapping[str, sitk.Image] | None = None,
    ) -> None:
        if missing := {*["flair"] * preset.with_oedema, *["p"] * dti_guided} - masks.keys():
            raise BrainSegError(f"These targets need the structure '{min(missing)}' as well.")
        self._preset, self._barriers, self._organs = preset, barriers, organs or {}
        self._kept = {key: masks[key] for key in keep}
        # With the necrosis that it encloses, which a rater or another model may have left out.
        gross = _solid(reduce(or_, (masks[key] for key in gross_keys or keep)))
        phases, self.margins_mm = {"": gross}, dict.fromkeys(("", "_boost"), preset.ctv_margin_mm)
        if preset.with_oedema:
            phases = {"": without_pinholes(gross | masks["flair"], _PINHOLE_MM2), "_boost": gross}
            if volume_cm3(masks["flair"] > gross) < _LEAST_OEDEMA_CM3:
                self.margins_mm[""] = preset.margin_without_oedema_mm or preset.ctv_margin_mm
        phases = {phase: self._kept.get(f"gtv{phase}", gtv) for phase, gtv in phases.items()}
        self._gtvs = {phase: gtv for phase, gtv in phases.items() if volume_cm3(gtv)}
        self._sources = dict(self._gtvs) if preset.has_ctv else {}
        if dti_guided:
            self._sources["_dti"], self.margins_mm["_dti"] = gross | masks["p"], _P_REGION_MARGIN_MM
        self._spreads = {phase: self._spread(phase) for phase in self._sources}

    def _spread(self, phase: str) -> tuple[sitk.Image, Reach]:
        distance = distance_from(self._sources[phase], margin_mm := self.margins_mm[phase])
        trims = self._preset.spares_organs and phase != "_dti"
        return distance, reachable(self._barriers, distance, margin_mm, trims)

    @property
    def spared(self) -> list[str]:
        """The keys of the organs that the CTV keeps out of."""
        if not (self._preset.spares_organs and "" in self._spreads):
            return []
        brainstem = ["brainstem"] * self._spreads[""][1].spares_brainstem
        return [*brainstem, *(key for key in OPTIC_PATHWAY if key in self._organs)]

    def on(self, grid: Grid, may_be_cut: bool = False) -> dict[str, sitk.Image]:
        """`grid` is in the coordinates of the masks. Each volume holds the one before it."""
        kept = {key: mask_on(grid, mask, key, may_be_cut) for key, mask in self._kept.items()}
        volumes: dict[str, sitk.Image] = {}
        for phase, source in self._gtvs.items():
            inner = volumes[f"gtv{phase}"] = mask_on(grid, source, "GTV", may_be_cut)
            if (key := f"ctv{phase}") in kept or self._preset.has_ctv:
                ctv = kept[key] | inner if key in kept else self._clinical(phase, inner)
                inner = volumes[key] = ctv
            if (key := f"ptv{phase}") in kept:
                volumes[key] = kept[key] | inner
            else:
                ptv = grown(inner, self._preset.ptv_margin_mm)
                volumes[key] = ptv if ptv is inner else without_pinholes(ptv)
        if "ctv_dti" in kept and "_dti" in self._sources:
            volumes["ctv_dti"] = kept["ctv_dti"]
        elif "_dti" in self._sources:
            guide = mask_on(grid, self._sources["_dti"], "p region", may_be_cut)
            volumes["ctv_dti"] = self._clinical("_dti", guide)
        return {key: sitk.Image(mask) for key, mask in volumes.items()}

    def _clinical(self, phase: str, inner: sitk.Image) -> sitk.Image:
        if not self.margins_mm[phase]:
            return inner
        (distance, reach), grid = self._spreads[phase], Grid.of(inner)
        ctv = cropped(within(distance, self.margins_mm[phase], grid, reach.allowed) | inner)
        box = Grid.of(ctv)
        ctv = without_pinholes(ctv, _PINHOLE_MM2)
        for key in self._organs.keys() & self.spared if phase != "_dti" else ():
            ctv = ctv > resample(self._organs[key], box, sitk.sitkNearestNeighbor)
        return pasted(without_specks(ctv, _SPECK_CM3), grid) | inner


def _solid(mask: sitk.Image) -> sitk.Image:
    return without_pinholes(without_holes(mask), _PINHOLE_MM2)
