"""A few lines of text as a DICOM picture, which any viewer shows in the patient's study."""

import textwrap
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from brainseg.io.dicom.objects import item, new_object, save

_LONGEST_TEXT = 1500


def write_notice(path: Path, source: Dataset, title: str, text: str) -> None:
    """A Secondary Capture in the study of `source`. `title` is its series' description too."""
    lines = [part for line in text[:_LONGEST_TEXT].splitlines() for part in textwrap.wrap(line, 70)]
    pixels = _picture("\n".join([title, "", *lines]))
    with warnings.catch_warnings(action="ignore"):  # about the source's values, and quoting them
        dataset = new_object(source, SecondaryCaptureImageStorage, "OT", title)
        del dataset.FrameOfReferenceUID, dataset.PositionReferenceIndicator
        dataset.update(
            item(
                ConversionType="WSD",
                BodyPartExamined="BRAIN",
                PatientOrientation=None,
                ImageComments=" ".join(lines).encode("ascii", "replace").decode(),
                Rows=pixels.shape[0],
                Columns=pixels.shape[1],
                SamplesPerPixel=1,
                PhotometricInterpretation="MONOCHROME2",
                BitsAllocated=8,
                BitsStored=8,
                HighBit=7,
                PixelRepresentation=0,
                PixelData=pixels.tobytes(),
            )
        )
        save(dataset, path)


def _picture(text: str) -> NDArray[np.uint8]:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure((8, 6), 100, facecolor="black")
    figure.text(0.04, 0.95, text, color="white", size=12, va="top", parse_math=False)
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        content, (width, height) = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return np.frombuffer(content, np.uint8).reshape(height, width, 4)[..., 0].copy()
