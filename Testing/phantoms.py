"""Heads with known answers: painted label maps as MR and CT, and small cohorts of schwannomas."""

import numpy as np
import SimpleITK as sitk

import brainseg
from brainseg.tasks.registry import get_task
from builders import edit_series, like, turned, write_series

# T1 and Hounsfield values by SynthSeg label. Any other label is grey matter.
PAINT = {
    (0,): (0, -1000), (2, 41, 7, 46, 16, 512, 85): (110, 28), (4, 5, 14, 15, 43, 44, 72): (25, 6),
    (24,): (30, 10), (502, 514): (220, 45), (506,): (25, 12), (507, 508, 530): (85, 45),
    (509,): (150, 40), (511,): (150, -60), (515,): (12, 1300), (516,): (130, 500),
}  # fmt: skip
LEFT, RIGHT, CEREBELLUM = (2, 3), (41, 42), (7, 8, 46, 47)


def painted(labels, ct=False):
    table = np.full(600, (88, 38)[ct], np.float32)
    for numbers, values in PAINT.items():
        table[list(numbers)] = values[ct]
    return sitk.SmoothingRecursiveGaussian(
        like(labels, table[sitk.GetArrayFromImage(labels).astype(int)]), 0.5
    )


def rigid(degrees, shift, centre=(0, 0, 0)):
    transform = sitk.Euler3DTransform([float(mm) for mm in centre])
    transform.SetMatrix(turned(degrees).ravel().tolist())
    transform.SetTranslation([float(mm) for mm in shift])
    return transform


def middle(image):
    return np.array(
        image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()])
    )


def scanned(image, spacing, motion=None, noise=0.0, seed=0, air=0.0, more_mm=0):
    """An axial scan of `image` after `motion` has moved the patient."""
    motion = motion or rigid((0, 0, 0), (0, 0, 0))
    extent = np.multiply(
        *(getattr(sitk.DICOMOrient(image, "LPS"), f"Get{n}")() for n in ("Size", "Spacing"))
    )
    size = ((extent + more_mm) / spacing).astype(int)
    origin = motion.TransformPoint(middle(image).tolist()) - (size - 1) / 2 * spacing
    grid = size.tolist(), motion.GetInverse(), sitk.sitkLinear, origin.tolist(), spacing
    result = sitk.Resample(image, *grid, np.eye(3).ravel().tolist(), air, sitk.sitkFloat32)
    values = sitk.GetArrayFromImage(result)
    values = values + np.random.default_rng(seed).normal(0, noise, values.shape)
    return like(result, values.astype(np.float32))


def write_ct(folder, image, **fields):
    def as_ct(dataset, _):
        dataset.Modality, dataset.SOPClassUID = "CT", "1.2.840.10008.5.1.4.1.1.2"
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID

    return edit_series(write_series(folder, image, "Planning CT", **fields), as_ct)


def ball(image, centre, radius):
    points = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat32,
        image.GetSize(),
        image.GetOrigin(),
        image.GetSpacing(),
        image.GetDirection(),
    )
    inside = (
        np.linalg.norm(sitk.GetArrayViewFromImage(points) - np.float32(centre), axis=-1) <= radius
    )
    return like(image, inside.astype(np.uint8))


def centroid(mask):
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(mask != 0)
    return np.array(shapes.GetCentroid(1))


def schwannoma_case(seed, wider_mm=0.0):
    """The simulated sample in another pose, on either side. Its rater may draw generously."""
    generator, task = np.random.default_rng(seed), get_task("vs")
    image, truth = (sitk.ReadImage(task.sample(name)) for name in ("t1c", "truth"))
    truth = sitk.SignedMaurerDistanceMap(truth, True, False, True) + 0.45 + wider_mm
    if seed % 2:
        image, truth = (like(x, sitk.GetArrayFromImage(x)[..., ::-1]) for x in (image, truth))
    motion = rigid(generator.normal(0, 3, 3), generator.normal(0, 5, 3), middle(image))
    spacing = (1.0, 1.0, 1.2)
    image = sitk.Cast(sitk.Abs(scanned(image, spacing, motion, 2, seed)), sitk.sitkInt16)
    return image, scanned(truth, spacing, motion, air=-9) > 0


def write_case(folder, image, **masks):
    (folder / "masks").mkdir(parents=True)
    sitk.WriteImage(image, folder / "t1c.nii.gz")
    for key, mask in masks.items():
        sitk.WriteImage(mask, folder / "masks" / f"{key}.nii.gz")
    return folder


def write_export(folder, image, rois, patient, description="t1_mpr_tra"):
    """As a planning system exports a patient: the MR, and a structure set beside it."""
    write_series(folder / "MR", image, description, PatientName=f"Doe^{patient}", PatientID=patient)
    brainseg.export_rtstruct(folder / "MR", rois, folder / "RS.dcm")
    return folder
