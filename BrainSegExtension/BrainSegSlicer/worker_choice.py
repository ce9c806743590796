"""The worker's side of finding an exam's sequences among the volumes of a study."""

from functools import partial
from pathlib import Path

from brainseg.core.names import matches
from brainseg.core.progress import ProgressCallback
from brainseg.io.dicom.folder import find_series
from brainseg.io.dicom.hints import Hints, hints_of
from brainseg.io.scan import Scan, read_scans
from brainseg.tasks.registry import get_task
from brainseg.workflows.exam_series import runner_on, with_site_pins
from brainseg.workflows.series_choice import Candidate, Chooser
from BrainSegSlicer.protocol import Choices, ChooseInputs, Offer
from BrainSegSlicer.voxel_images import image_from


def choose_inputs(request: ChooseInputs, progress: ProgressCallback) -> Choices:
    """One that is not found is left for the user to choose."""
    progress(0.1, "Finding the sequences")
    candidates = list(map(_candidate, request.offers))
    run = runner_on(request.device)
    chooser = Chooser(get_task(request.task), candidates, run, request.contrast_confirmed)
    chosen = chooser.choose(request.names, (), with_site_pins({}, candidates))
    return Choices({name: candidates.index(each) for name, each in chosen.items()})


def _candidate(offer: Offer) -> Candidate:
    image = image_from(offer.volume)
    series = find_series([Path(offer.dicom_file)]) if offer.dicom_file else []

    def read() -> Scan:
        return read_scans({"volume": image}, {})["volume"]

    return Candidate(
        "volume",
        hints_of(series[0]) if series else Hints.of_name(offer.description),
        max(image.GetSpacing()),
        read,
        partial(matches, series[0].description if series else offer.description),
    )
