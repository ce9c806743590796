"""Series of volumes, as diffusion and perfusion scans are, from any source."""

import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from brainseg.core import limits
from brainseg.core.errors import BrainSegError
from brainseg.core.geometry import Matrix
from brainseg.core.grids import Grid
from brainseg.io.dicom.folder import choose_series
from brainseg.io.dicom.series import DicomSeries, read_dataset
from brainseg.io.dicom.slices import is_mosaic
from brainseg.io.image_file import image_stem, read_any_file
from brainseg.io.scan import Scan, Source, image_file_in, place_of, series_in
from brainseg.io.scratch import scratch_folder


@dataclass(frozen=True)
class Volumes:
    """`values` is (volume, z, y, x). `b_table` holds the text of a bval and a bvec file."""

    values: NDArray[np.float32]
    grid: Grid
    header: dict[str, str]
    b_table: tuple[str, str] | None = None
    series: DicomSeries | None = None
    phase_direction: Matrix | None = None
    """In LPS, the axis along which an echo-planar image is distorted."""


def read_volumes(source: Source, sequence: str, wanted: str | None = None) -> Volumes:
    source = source.series or source.image if isinstance(source, Scan) else source
    if isinstance(source, DicomSeries):
        return _from_dicom(source)
    if isinstance(source, sitk.Image):
        return _volumes_of(source)
    if path := image_file_in(source):
        return _from_file(path)
    return _from_dicom(choose_series(series_in(source), place_of(source), sequence, wanted))


def _volumes_of(image: sitk.Image) -> Volumes:
    limits.check_size((*image.GetSize(), image.GetNumberOfComponentsPerPixel()), "The series")
    values = np.nan_to_num(
        sitk.GetArrayViewFromImage(image).astype(np.float32), copy=False, posinf=0, neginf=0
    )
    header = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    if image.GetDimension() == 4:
        return Volumes(values, Grid.of(image[:, :, :, 0]), header)
    return Volumes(
        np.moveaxis(values.reshape(*image.GetSize()[::-1], -1), -1, 0), Grid.of(image), header
    )


def _from_file(path: Path) -> Volumes:
    stem = image_stem(path).lower()
    beside = {other.name.lower(): other for other in path.parent.iterdir()}
    found = [
        beside.get(f"{stem}.{kind}") or beside.get(f"{stem}.{kind}s") or beside.get(f"{kind}s")
        for kind in ("bval", "bvec")
    ]
    volumes = _volumes_of(read_any_file(path))
    if (axis := _phase_axis(beside.get(f"{stem}.json"))) is not None:
        volumes = replace(volumes, phase_direction=volumes.grid.to_patient[:3, axis])
    return with_b_table(volumes, found[0], found[1]) if found[0] and found[1] else volumes


def _phase_axis(sidecar: Path | None) -> int | None:
    """From a BIDS file, as dcm2niix writes it."""
    try:
        fields = json.loads(sidecar.read_bytes()) if sidecar else {}
        named = fields.get("PhaseEncodingDirection") or fields.get("PhaseEncodingAxis")
        return "ijkxyz".index(named[0].lower()) % 3 if named else None
    except (ValueError, TypeError, AttributeError) as error:
        raise BrainSegError(f"Cannot read the phase-encoding direction in {sidecar}.") from error


def with_b_table(volumes: Volumes, bval: Path, bvec: Path) -> Volumes:
    return replace(
        volumes,
        b_table=(bval.read_text("utf-8-sig", "replace"), bvec.read_text("utf-8-sig", "replace")),
    )


def _from_dicom(series: DicomSeries) -> Volumes:
    """dcm2niix knows each vendor's mosaics and private gradient tags."""
    import dcm2niix
    import pydicom

    limits.check_size(series.size, f"DICOM {series}")
    series.check_undamaged()
    if not is_mosaic(series.header):
        _check_whole_volumes(series)
    with scratch_folder() as scratch:
        files = Path(scratch, "dicom")
        files.mkdir()
        for number, path in enumerate(series.files):
            if (
                series.header.file_meta.get("TransferSyntaxUID")
                == pydicom.uid.DeflatedExplicitVRLittleEndian
            ):
                dataset = read_dataset(path)  # dcm2niix cannot inflate
                dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
                dataset.save_as(files / f"{number}.dcm")
            else:
                (files / f"{number}.dcm").write_bytes(path.read_bytes())
        options = ("-g", "i", "-b", "y", "-z", "n", "-f", "series", "-o")
        # By relative names, since on Windows it cannot take a path with accents.
        command = [dcm2niix.bin, *options, ".", files.name]
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, text=True, errors="replace"
        )
        made = [path for path in Path(scratch).glob("*.nii") if not path.stem.endswith("_ADC")]
        if done.returncode or len(made) != 1:
            raise BrainSegError(
                f"DICOM {series} does not make one series of whole volumes. Files may be missing "
                "or damaged, or it may hold several echoes."
            )
        return replace(_from_file(made[0]), series=series)


def _check_whole_volumes(series: DicomSeries) -> None:
    """dcm2niix stacks whatever divides evenly, and would misplace slices if files are missing."""
    levels = series.by_place
    # An export without the trace image of each slice leaves regular gaps; a lost run leaves one.
    steps = np.diff(sorted({item.instance_number for item in series.slices}))
    if len({len(level) for level in levels}) > 1 or 0 < (steps > 1).sum() < len(levels) - 1:
        raise BrainSegError(f"Files are missing from DICOM {series}. Copy it again.")
    if not DicomSeries(series.header, [level[0] for level in levels]).stack.is_regular:
        raise BrainSegError(f"The slices of DICOM {series} are not evenly spaced.")
