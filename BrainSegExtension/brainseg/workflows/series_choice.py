"""Choose an exam's sequences by what they are. A description is only a hint.

Each sequence goes to the best candidate whose pixels show it: the thinnest original one that covers
what the task needs. Images are read only as they are needed, and each only once.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from brainseg.anatomy.regions import Anatomy
from brainseg.core.errors import BrainSegError
from brainseg.core.grids import Grid, in_lps_order
from brainseg.core.sequences import MAPS_OF, title_of
from brainseg.io.dicom.hints import Hints
from brainseg.io.scan import Scan
from brainseg.tasks.contrast_agent import shows_contrast_agent
from brainseg.tasks.task import Task

if TYPE_CHECKING:
    from brainseg.networks.device import Runner

WEIGHTING_OF = {"t1c": "t1", "t1": "t1", "t2": "t2", "flair": "flair"}
# How much the header adds to the log of a weighting's probability.
_TIMING_EVIDENCE, _NAME_EVIDENCE = 2.5, 0.5
_ALIKE_IN_THICKNESS, _ENOUGH_COVERED = 1.25, 0.9


@dataclass(frozen=True)
class ChosenScan(Scan):
    """One that BrainSeg chose, and not the user. Its head need not be found again."""

    head: Anatomy | None = None


@dataclass(eq=False)
class Candidate:
    label: str
    hints: Hints
    slice_mm: float
    read: Callable[[], Scan]
    is_called: Callable[[str], bool]
    """Whether a pattern, a number or a UID names it."""
    is_contoured: bool = False


@dataclass(frozen=True)
class _Look:
    scan: ChosenScan
    candidate: Candidate
    log_probabilities: dict[str, float]
    coverage: float

    @property
    def weighting(self) -> str:
        evidence, hints = dict(self.log_probabilities), self.candidate.hints
        for kind, more in ((hints.timed, _TIMING_EVIDENCE), (hints.named, _NAME_EVIDENCE)):
            if kind in WEIGHTING_OF:
                evidence[WEIGHTING_OF[kind]] += more
        return max(evidence, key=evidence.__getitem__)

    @cached_property
    def shows_agent(self) -> bool:
        assert self.scan.head
        return shows_contrast_agent(in_lps_order(self.scan.image), self.scan.head)


@dataclass
class Chooser:
    """Without `run`, it goes by the headers alone."""

    task: Task
    candidates: Sequence[Candidate]
    run: "Runner | None" = None
    contrast_confirmed: bool = False
    _looks: dict[Candidate, _Look | BrainSegError] = field(default_factory=dict)

    def choose(
        self, names: Sequence[str], required: Collection[str], pins: Mapping[str, str]
    ) -> dict[str, Candidate]:
        """`pins` has patterns apart by commas for some sequences. The first to match counts."""
        chosen: dict[str, Candidate] = {}
        for name in sorted(names, key=lambda name: name not in pins):
            free = [each for each in self.candidates if each not in chosen.values()]
            if name in pins:
                named = ([c for c in free if c.is_called(one)] for one in pins[name].split(","))
                free = next(filter(None, named), [])
            elif chosen.keys() & self.task.references and name not in required:
                free = [each for each in free if each.slice_mm <= self.task.thickest_optional_mm]
            if found := free[0] if name in pins and len(free) == 1 else self._best(name, free):
                chosen[name] = found
            elif name in required:
                raise self.no_match(name, free)
        return {name: chosen[name] for name in names if name in chosen}

    def scan_of(self, candidate: Candidate) -> Scan | None:
        look = self._looks.get(candidate)
        return look.scan if isinstance(look, _Look) else None

    def _best(self, name: str, free: list[Candidate]) -> Candidate | None:
        ranked = sorted(free, key=lambda each: self._rank(name, each))
        if name not in WEIGHTING_OF or not self.run:
            return self._by_headers(name, ranked)
        possible = (c for c in ranked if c.hints.timed in (None, WEIGHTING_OF[name]))
        possible_now = [
            c
            for c in possible
            if name in (*self.task.references, *self.task.required) or c.hints.named != "other"
        ]
        best, most = None, 0.0
        for candidate in possible_now:
            if (look := self._look(candidate)) and self._shows(name, look) and look.coverage > most:
                best, most = candidate, look.coverage
            if most >= _ENOUGH_COVERED:
                break
        return best or (self._vouched_t1c(possible_now) if name == "t1c" else None)

    def _rank(self, name: str, candidate: Candidate) -> tuple[float, ...]:
        hints = candidate.hints
        return (
            not candidate.is_contoured,
            hints.named == "other",
            hints.is_secondary,
            round(math.log(max(candidate.slice_mm, 0.5), _ALIKE_IN_THICKNESS)),
            hints.sequence != name,
            hints.order if name == "t1" else -hints.order,  # the agent comes late in an exam
        )

    def _by_headers(self, name: str, ranked: list[Candidate]) -> Candidate | None:
        found = [each for each in ranked if name in (each.hints.sequence, each.hints.aid)]
        if name == "t1c" and not found and "t1" not in self.task.sequences:
            # Radiosurgery protocols often do not name the agent.
            found = [each for each in ranked if each.hints.sequence == "t1"]
            found = found if len(found) == 1 or (found and found[0].is_contoured) else []
        if name == "t1c" and not found:
            found = [
                c
                for c in ranked
                if (len(self.candidates) == 1 and c.hints.sequence not in self.task.references)
                or (c.is_contoured and not c.hints.sequence)
            ]
        return next(iter(found), None)

    def _shows(self, name: str, look: _Look) -> bool:
        if look.weighting != WEIGHTING_OF[name]:
            return False
        return look.weighting != "t1" or look.shows_agent == (name == "t1c")

    def _vouched_t1c(self, ranked: list[Candidate]) -> Candidate | None:
        """No agent shows in any T1. The task will say so, unless the user has confirmed it."""
        t1s = [c for c in ranked if (look := self._look(c)) and look.weighting == "t1"]
        if self.contrast_confirmed:
            return next((c for c in t1s if len(t1s) == 1 or c.hints.sequence == "t1c"), None)
        return next((c for c in t1s if c.hints.has_agent and c.hints.sequence == "t1c"), None)

    def _look(self, candidate: Candidate) -> _Look | None:
        from brainseg.anatomy.head_finder import find_head
        from brainseg.anatomy.weighting import weighting_of

        assert self.run
        if candidate not in self._looks:
            try:
                scan = candidate.read()
                head = find_head(image := in_lps_order(scan.image), self.run, candidate.label)
                self._looks[candidate] = _Look(
                    ChosenScan(scan.image, scan.series, head),
                    candidate,
                    weighting_of(image, head, self.run),
                    self.task.coverage(head, Grid.of(image)),
                )
            except BrainSegError as error:
                self._looks[candidate] = error
        look = self._looks[candidate]
        return look if isinstance(look, _Look) else None

    def no_match(self, name: str, free: Sequence[Candidate]) -> BrainSegError:
        for candidate in free:  # the one that is called so may say what is wrong with it
            error = self._looks.get(candidate)
            if isinstance(error, BrainSegError) and candidate.hints.sequence == name:
                return error
        seen = [look for c in free if isinstance(look := self._looks.get(c), _Look)]
        cause = ""
        if name == "t1c" and any(look.weighting == "t1" for look in seen):
            cause = ": no contrast agent shows in any T1"
        elif all(each.hints.sequence in MAPS_OF for each in self.candidates):
            cause = ": the exam seems to hold only diffusion or perfusion series"
        listing = "".join(f"\n  {each.label}" for each in free or self.candidates)
        return BrainSegError(
            f"Cannot tell which series is the {title_of(name)}{cause}. Choose one with --series "
            f"{name}=NUMBER, or a pattern for its description:{listing}"
        )
