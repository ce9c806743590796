"""GTV, CTV and PTV for glioblastoma, from the structures as they stand."""

from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

import SimpleITK as sitk

from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Preset
from brainseg.core.grids import Grid
from brainseg.core.masks import mask_on, volume_cm3, without_holes
from brainseg.planning.barriers import Barriers, reachable
from brainseg.planning.margins import distance_from, grown, within

_P_REGION_MARGIN_MM = 5.0


class Targets:
    """Grown once, and then written on any grid: the MR's, the planning image's or a reformat."""

    def __init__(
        self,
        masks: dict[str, sitk.Image],
        gross_keys: Sequence[str],
        preset: Preset,
        barriers: Barriers,
        dti_guided: bool = False,
        keep: Collection[str] = (),
    ) -> None:
        if missing := {*["flair"] * preset.with_oedema, *["p"] * dti_guided} - masks.keys():
            raise BrainSegError(f"These targets need the structure '{min(missing)}' as well.")
        self._preset, self._barriers = preset, barriers
        self._kept = {key: masks[key] for key in keep}
        # With the necrosis that it encloses, which a rater or another model may have left out.
        gross = without_holes(reduce(or_, (masks[key] for key in gross_keys)))
        phases = (
            {"": gross | masks["flair"], "_boost": gross} if preset.with_oedema else {"": gross}
        )
        phases = {phase: self._kept.get(f"gtv{phase}", gtv) for phase, gtv in phases.items()}
        self._gtvs = {phase: gtv for phase, gtv in phases.items() if volume_cm3(gtv)}
        self._spreads = {
            phase: self._spread(gtv, preset.ctv_margin_mm) for phase, gtv in self._gtvs.items()
        }
        self._guide = gross | masks["p"] if dti_guided else None
        if self._guide is not None:
            self._spreads["_dti"] = self._spread(self._guide, _P_REGION_MARGIN_MM)

    def _spread(self, source: sitk.Image, margin_mm: float) -> tuple[sitk.Image, sitk.Image]:
        distance = distance_from(source, margin_mm)
        return distance, reachable(self._barriers, distance, margin_mm)

    def on(self, grid: Grid) -> dict[str, sitk.Image]:
        """`grid` is in the coordinates of the masks. Each volume holds the one before it."""
        volumes: dict[str, sitk.Image] = {}
        for phase, source in self._gtvs.items():
            gtv = mask_on(grid, source, "GTV")
            ctv = self._kept_on(grid, f"ctv{phase}")
            ctv = self._clinical(phase, self._preset.ctv_margin_mm, grid) if ctv is None else ctv
            ctv = ctv | gtv
            ptv = self._kept_on(grid, f"ptv{phase}")
            ptv = grown(ctv, self._preset.ptv_margin_mm) if ptv is None else ptv | ctv
            volumes |= {f"gtv{phase}": gtv, f"ctv{phase}": ctv, f"ptv{phase}": ptv}
        if self._guide is not None:
            guided = self._kept_on(grid, "ctv_dti")
            if guided is None:
                guided = self._clinical("_dti", _P_REGION_MARGIN_MM, grid)
                guided = guided | mask_on(grid, self._guide, "p region")
            volumes["ctv_dti"] = guided
        return volumes

    def _kept_on(self, grid: Grid, key: str) -> sitk.Image | None:
        return mask_on(grid, self._kept[key], key) if key in self._kept else None

    def _clinical(self, phase: str, margin_mm: float, grid: Grid) -> sitk.Image:
        distance, allowed = self._spreads[phase]
        return within(distance, margin_mm, grid, allowed) if margin_mm else grid.blank()
