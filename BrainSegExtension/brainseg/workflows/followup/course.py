"""What a follow-up returns."""

from dataclasses import dataclass

from brainseg.core.geometry import Matrix
from brainseg.workflows.followup.rano import RanoVisit
from brainseg.workflows.followup.summary import sentences_of
from brainseg.workflows.followup.table import Measurement, Track, rows_of
from brainseg.workflows.followup.visits import Visit


@dataclass(frozen=True)
class Course:
    """One patient's lesions over time.

    Attributes:
        motions: These take the first visit's points to each visit's.
        leading: The tracks that matter most: new lesions, and then the largest.
        rano: For a glioma, RANO's measurements at each visit.
        notes: What the reviewer should look at.
    """

    visits: list[Visit]
    motions: list[Matrix | None]
    tracks: list[Track]
    leading: list[Track]
    rano: list[RanoVisit]
    notes: list[str]

    @property
    def measurements(self) -> list[Measurement]:
        return [each for track in self.tracks for each in track.measurements]

    @property
    def summary(self) -> list[str]:
        """What happened, in a few sentences."""
        return sentences_of(self.tracks, self.leading, self.rano)

    @property
    def rows(self) -> list[list[str]]:
        """A header, and then one row for each lesion with the dates across."""
        rest = [track for track in self.tracks if track not in self.leading]
        return rows_of([*self.leading, *rest], (visit.date for visit in self.visits))
