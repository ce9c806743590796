import re

import numpy as np
import pytest
import SimpleITK as sitk

from brainseg import BrainSegError
from brainseg.core.grids import Grid
from brainseg.core.masks import checksum_on
from brainseg.core.native_output import without_identity
from brainseg.core.record import ResultRecord
from brainseg.core.sequences import guess_sequence, sequence_named
from builders import like, moved, turned, volume


@pytest.mark.parametrize("seed", range(12))
def test_a_checksum_survives_cropping_and_axis_order_but_no_shift(seed):
    generator = np.random.default_rng(seed)
    inside = np.pad(generator.random((4, 5, 6)) < 0.4, 3).astype(np.uint8)
    mask = volume(
        inside, generator.uniform(0.4, 4, 3), direction=turned(generator.uniform(-30, 30, 3))
    )
    lattice = Grid.of(mask).to_patient
    letters = "".join(
        generator.choice(list(pair)) for pair in generator.permutation(["LR", "PA", "SI"])
    )
    assert checksum_on(lattice, sitk.DICOMOrient(mask[1:, 2:-1], letters)) == checksum_on(
        lattice, mask
    )
    others = [
        sitk.CyclicShift(mask, [0, 0, 1]),
        moved(mask, np.eye(3), (0.2, 0, 0)),
        like(mask, inside[::-1]),
        mask * 0,
    ]
    assert len({checksum_on(lattice, each) for each in [mask, *others]}) == 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "wrong kind"),
        ({"format_version": 2}, "newer BrainSeg"),
        ({"task": "vs", "structures": {}, "findings": []}, "'models' is missing"),
        ({"task": "vs", "structures": {}, "findings": "none", "models": []}, "'findings' has"),
    ],
)
def test_a_damaged_record_names_its_fault(content, cause):
    with pytest.raises(BrainSegError, match=cause):
        ResultRecord.parse(content, "result.json")


@pytest.mark.parametrize(
    "name",
    [
        "t1c",
        "T1CE",
        "t1n",
        "T1w",
        "t2w",
        "t2f",
        "T2-FLAIR",
        "flair",
        "T1 with contrast",
        "dti",
        "p",
    ],
)
def test_a_name_means_the_same_for_a_file_and_for_a_series(name):
    assert guess_sequence(name) == sequence_named(name) is not None
    assert guess_sequence("BraTS-GLI-00005-100-t2f") == "flair"


@pytest.mark.parametrize(
    "line",
    [
        "ERROR: nifti_image_read: can't open /data/Doe Jane/t1.nii",
        r"itkImageFileReader.hxx(76): cannot read C:\scans\Doe\a.dcm",
        "Warning: bad value Doe^Jane in 1.2.840.113619.2.55.3",
        "** ERROR: bad header in Doe.nii.gz",
    ],
)
def test_what_itk_prints_is_logged_without_a_name(line):
    assert without_identity(line)[:7] == line[:7]
    assert not re.search("Doe|113619", without_identity(line))
