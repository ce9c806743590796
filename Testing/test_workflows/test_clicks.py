import math
from functools import partial

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

import brainseg
import phantoms
from brainseg import BrainSegError, Click
from brainseg.cli import main
from brainseg.core.clicks import clicks_along
from brainseg.networks.device import Runner
from brainseg.planning.margins import grown
from brainseg.tasks.registry import get_task
from brainseg.workflows.clicks.corrector import Corrector, relabelled
from builders import dice, holds, like, same_voxels

pytestmark = pytest.mark.usefixtures("remembered_networks")
CAVITY = get_task("cavity")
array = sitk.GetArrayFromImage


def is_inside(mask, point):
    return bool(mask[mask.TransformPhysicalPointToIndex([float(mm) for mm in point])])


def deepest(mask):
    depth = ndimage.distance_transform_edt(array(mask), sampling=mask.GetSpacing()[::-1])
    return mask.TransformIndexToPhysicalPoint(
        [int(i) for i in np.unravel_index(depth.argmax(), depth.shape)[::-1]]
    )


def is_nested(masks):
    cavity, enhancing, core = (array(masks[key]) > 0 for key in ("cavity", "enhancing", "core"))
    return not ((enhancing & ~core) | (core & cavity)).any()


@pytest.fixture(scope="module")
def truth():
    return sitk.ReadImage(CAVITY.sample("truth"))


@pytest.fixture(scope="module")
def undrawn(operated_image, truth):
    """An exam in which nothing was found."""
    return brainseg.plan(
        "cavity", operated_image, dict.fromkeys(("cavity", "enhancing", "core"), truth * 0)
    )


@pytest.fixture(scope="module")
def corrector(undrawn):
    return Corrector(CAVITY, undrawn.exam, Runner(torch.device("cpu")))


def test_one_click_draws_a_missed_cavity(undrawn, truth):
    result = brainseg.correct(undrawn, [Click("Resection cavity", deepest(truth))])
    assert dice(result.masks["cavity"], truth) > 0.9
    assert result.lesions["cavity"][0].place == "left frontal lobe" and not undrawn.found


def test_one_click_draws_a_real_cavity(data):
    case = data / "postop/test/PGBM-007"
    truth = sitk.ReadImage(case / "cavity-model-labelled.nii.gz")
    empty = brainseg.plan("cavity", case / "t1c.nii.gz", {"cavity": truth * 0})
    assert (
        dice(brainseg.correct(empty, [Click("cavity", deepest(truth))]).masks["cavity"], truth)
        > 0.85
    )


def test_a_schwannoma_is_drawn_and_removed_by_command(sample_dicom, sample_truth, tmp_path):
    point = ",".join(f"{mm:.2f}" for mm in deepest(sample_truth))
    command = ["segment", "vs", "--t1c", str(sample_dicom), "--out", str(tmp_path / "out")]
    assert main([*command, "--remove", f"schwannoma={point}"]) == 0
    assert not array(sitk.ReadImage(tmp_path / "out/masks/schwannoma.nii.gz")).any()
    assert main([*command, "--remove", f"schwannoma={point}", "--add", f"schwannoma={point}"]) == 0
    assert dice(sitk.ReadImage(tmp_path / "out/masks/schwannoma.nii.gz"), sample_truth) > 0.85
    (roi,) = pydicom.dcmread(tmp_path / "out/rtstruct.dcm").StructureSetROISequence
    assert roi.ROIGenerationAlgorithm == "SEMIAUTOMATIC"


def test_a_mass_away_from_the_canal_is_drawn(sample, sample_truth):
    centre = phantoms.centroid(sample_truth) * (-1, 1, 1) + (8, 32, 0)
    mass = phantoms.ball(sample, centre, 6)
    bright = int(np.median(array(sample)[array(sample_truth) > 0]))
    image = like(sample, np.where(array(mass), bright, array(sample)).astype(np.uint8))
    result = brainseg.segment("vs", {"t1c": image}, clicks=[Click("schwannoma", tuple(centre))])
    assert dice(result.masks["schwannoma"] > sitk.BinaryDilate(sample_truth, [4] * 3), mass) > 0.8


def test_a_false_lesion_leaves_the_core_and_the_gtv(planned, operated_image, truth):
    centre = phantoms.centroid(truth) * (-1, 1, 1)
    false = phantoms.ball(truth, centre, 5)
    masks = {key: planned[0].masks[key] for key in ("cavity", "enhancing", "core")}
    masks |= {"enhancing": masks["enhancing"] | false, "core": masks["core"] | grown(false, 1.5)}
    before = brainseg.plan("cavity", operated_image, masks, extras=brainseg.Extras(targets="eortc"))
    after = brainseg.correct(before, [Click("enhancing", tuple(centre), adds=False)])
    assert holds(before.masks["gtv"], false)
    for key in ("enhancing", "core", "gtv"):
        assert same_voxels(after.masks[key], planned[0].masks[key])


def test_necrosis_is_turned_into_cavity(corrector, truth):
    masks = {"cavity": truth * 0, "enhancing": truth * 0, "core": grown(truth, 3)}
    masks |= corrector.follow(masks, [Click("cavity", deepest(truth))])
    assert dice(masks["cavity"], truth) > 0.9 and is_nested(masks)


@pytest.mark.parametrize("seed", range(4))
def test_every_click_ends_as_asked_and_only_nearby(corrector, planned, truth, seed):
    generator, earlier = np.random.default_rng(seed), []
    masks = {key: planned[0].masks[key] for key in ("cavity", "enhancing", "core")}
    far = phantoms.ball(truth, (-45, 50, 10), 4)
    masks["core"] = masks["core"] | far
    for _ in range(5):
        point = tuple(phantoms.centroid(truth) + generator.normal(0, 7, 3))
        if all(math.dist(point, other.point) > 5 for other in earlier):
            click = Click(str(generator.choice(list(masks))), point, bool(generator.random() < 0.5))
            masks |= corrector.follow(masks, [click], earlier)
            earlier.append(click)
        assert all(is_inside(masks[each.structure], each.point) == each.adds for each in earlier)
        assert is_nested(masks) and holds(masks["core"], far)


def test_a_manual_edit_holds(corrector, truth):
    erased = phantoms.ball(truth, np.add(deepest(truth), (0, 7, 0)), 3)
    masks = corrector.follow(
        {"cavity": truth * 0}, [Click("cavity", deepest(truth))], painted={"cavity": erased}
    )
    assert dice(masks["cavity"], truth) > 0.85 and not array(masks["cavity"] & erased).any()


def test_a_line_cuts_off_a_leak(corrector, truth):
    centre = phantoms.centroid(truth)
    along = [tuple(centre + (-mm, 0, 0)) for mm in range(10, 34, 2)]
    leak = sitk.NaryMaximum([phantoms.ball(truth, point, 3) for point in along]) > truth
    masks = corrector.follow(
        {"cavity": truth | leak}, clicks_along("cavity", [along[4], along[-1]], adds=False)
    )
    assert array(masks["cavity"] & leak).sum() < 0.15 * array(leak).sum()
    assert dice(masks["cavity"], truth) > 0.95


@pytest.mark.parametrize(
    ("click", "cause"),
    [
        (Click("cavity", (400, 0, 0)), "outside the image"),
        (Click("cavity", (-85, -103, -78)), "outside the brain"),
        (Click("ctv", (0, 0, 0)), "not 'ctv'"),
    ],
)
def test_a_click_that_cannot_be_followed(undrawn, click, cause):
    with pytest.raises(BrainSegError, match=cause):
        brainseg.correct(undrawn, [click])


def test_relabelling_moves_a_lesion_through_the_layers(undrawn, truth):
    centre = deepest(truth)
    radii = {"enhancing": 5, "core": 5, "flair": 9}
    masks = {key: phantoms.ball(truth, centre, mm) for key, mm in radii.items()}
    move = partial(relabelled, undrawn.task, masks, undrawn.exam.grid)
    outward, inward = move("enhancing", centre, "flair"), move("flair", centre, "core")
    assert outward.keys() == {"enhancing", "core"} and not is_inside(outward["core"], centre)
    assert inward.keys() == {"core"} and dice(inward["core"], masks["flair"]) == 1


def test_an_earlier_click_leaves_no_hole_where_it_is_not_contradicted(corrector, truth):
    centre, empty = deepest(truth), truth * 0
    earlier = Click("core", tuple(np.add(centre, (4, 0, 0))), adds=False)
    masks = {"cavity": empty, "core": empty}
    drawn = corrector.follow(masks, [Click("cavity", centre)], [earlier])
    assert is_inside(drawn["cavity"], earlier.point)
