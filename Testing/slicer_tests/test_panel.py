import importlib
import os
import shutil
import sys
import types
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from brainseg import BrainSegError
from brainseg.networks.card import BUNDLED_MODELS
from builders import dice, edit_series, noise, write_series
from slicer_tests.scene import load, open_scene, paint_box, table_text, world_mask

pytestmark = pytest.mark.slicer


def test_the_stand_ins_reject_what_pythonqt_would(desktop):
    button = desktop.qt.QPushButton()
    button.enabled = False
    assert button.enabled is False
    with pytest.raises(TypeError):
        button.text()
    with pytest.raises(AttributeError):
        button.enable = True
    with pytest.raises(ValueError, match="no signal"):
        button.connect("clicked(int)", lambda: None)
    assert not hasattr(slicer, "getNode")


def test_inputs_are_suggested_but_never_override_the_user(panel, wait, tmp_path):
    selector = panel.selectors["t1c"]
    flair = load(noise(), tmp_path, "5: t2_flair")
    wait(lambda: True)
    assert not panel.ui.segmentButton.enabled
    assert "T1 with contrast" in panel.ui.reasonLabel.text
    before_contrast = load(noise(), tmp_path, "6: T1 MPRAGE")
    wait(lambda: selector.currentNode() is before_contrast)
    t1c = load(noise(), tmp_path, "7: T1 MPRAGE +C")
    wait(lambda: selector.currentNode() is t1c)
    assert panel.ui.segmentButton.enabled
    for choice in (flair, None):
        selector.setCurrentNode(choice)
        load(noise(), tmp_path, "T1 post")
        wait(lambda: True)
        assert selector.currentNode() is panel.logic.inputVolume("t1c") is choice


def test_removing_the_chosen_volume_does_not_choose_its_neighbour(panel, wait, tmp_path):
    load(noise(), tmp_path, "another patient")
    panel.selectors["t1c"].setCurrentNode(chosen := load(noise(), tmp_path, "this patient"))
    slicer.mrmlScene.RemoveNode(chosen)
    wait(lambda: True)
    assert panel.selectors["t1c"].currentNode() is panel.logic.inputVolume("t1c") is None


def test_a_ct_disables_the_button(panel, desktop, tmp_path):
    series = edit_series(write_series(tmp_path, noise()), lambda d, _: setattr(d, "Modality", "CT"))
    panel.selectors["t1c"].setCurrentNode(desktop.load_dicom(series, "Head"))
    assert not panel.ui.segmentButton.enabled
    assert "is a CT" in panel.ui.reasonLabel.text


def test_the_model_chooser(panel, desktop, click, tmp_path):
    def choose(folder):
        desktop.folder_answer = folder
        panel.ui.modelChooser._target.activated.emit(1)

    panel.logic.loadSample()
    choose(tmp_path)
    assert "is not a model" in panel.ui.reasonLabel.text
    card = shutil.copytree(BUNDLED_MODELS / "schwannoma", tmp_path / "ours") / "model.json"
    card.write_text(card.read_text().replace("Simulated tumours only", "Our own cases"))
    choose(tmp_path / "ours")
    assert "Our own cases" in panel.ui.modelLabel.text
    (tmp_path / "ours/weights.safetensors").write_bytes(b"")
    click(panel, "segmentButton")
    assert "truncated or altered" in desktop.messages[0]


def test_state_survives_saving_and_closing(panel, click, wait, tmp_path):
    panel.logic.loadSample()
    panel.logic.setOption("device", "cpu")
    click(panel, "segmentButton")
    before = table_text(panel)
    (tmp_path / "scene").mkdir()
    assert slicer.mrmlScene.SaveSceneToSlicerDataBundleDirectory(
        str(tmp_path / "scene"), None, None
    )
    slicer.mrmlScene.Clear()
    wait(lambda: True)
    assert (table_text(panel), panel.ui.deviceChooser.currentText) == ([], "auto")
    open_scene(tmp_path / "scene")
    wait(lambda: True)
    assert (table_text(panel), panel.ui.deviceChooser.currentText) == (before, "cpu")
    volume = panel.selectors["t1c"].currentNode()
    paint_box(panel.logic.segmentation(), "schwannoma", volume, (1, 1, 1))
    wait(lambda: "edited" in table_text(panel)[0][1])


def test_slicer_opens_the_commands_segmentation_file(desktop, vs_result):
    node = desktop.logics["Segmentations"].LoadSegmentationFromFile(
        str(vs_result / "segmentation.seg.nrrd")
    )
    assert node.GetSegmentation().GetSegment("schwannoma").GetName() == "Vestibular schwannoma"
    assert (
        dice(sitk.ReadImage(vs_result / "masks/schwannoma.nii.gz"), world_mask(node, "schwannoma"))
        == 1
    )


def test_the_module_registers_its_sample_exam(any_panel, desktop, monkeypatch):
    sources = []
    registry = types.SimpleNamespace(
        registerCustomSampleDataSource=lambda **source: sources.append(source)
    )
    monkeypatch.setitem(sys.modules, "SampleData", types.SimpleNamespace(SampleDataLogic=registry))
    terminologies = types.SimpleNamespace(logic=lambda: desktop.logics["Terminologies"])
    monkeypatch.setattr(slicer.modules, "terminologies", terminologies, raising=False)
    name, entry = type(any_panel).__module__, types.SimpleNamespace()
    module = getattr(importlib.import_module(name), name)(entry)
    slicer.app._target.startupCompleted.emit()
    assert module.parent.title == any_panel.logic.task.title
    assert not entry.icon.isNull()
    layout = importlib.import_module("BrainSegSlicer.evidence_layout").LAYOUT_ID
    assert desktop.layout.IsLayoutDescription(layout)
    sources[-1]["customDownloader"](None)
    assert any_panel.logic.whyNotReady() is None


@pytest.mark.parametrize("consents", [False, True])
def test_packages_are_installed_with_consent_and_replace_nothing(desktop, monkeypatch, consents):
    dependencies = importlib.import_module("BrainSegSlicer.dependencies")
    missing, pins = ["safetensors"], []

    def pip_install(_requirements):
        with urllib.request.urlopen(os.environ["PIP_CONSTRAINT"].split()[-1]) as file:
            pins.extend(file.read().decode().split())
        missing.clear()

    monkeypatch.setattr(dependencies, "missing_packages", lambda: list(missing))
    monkeypatch.setattr(slicer.util, "pip_install", pip_install)
    desktop.consents, environment = consents, dict(os.environ)
    if consents:
        dependencies.ensure_packages()
    else:
        with pytest.raises(BrainSegError, match="Nothing was installed"):
            dependencies.ensure_packages()
    assert (f"numpy=={np.__version__}" in pins) == consents
    assert dict(os.environ) == environment


def test_on_a_mac_the_worker_gets_a_private_folder(desktop, monkeypatch, tmp_path, panel, click):
    private = importlib.import_module("BrainSegSlicer.private_packages")
    worker = importlib.import_module("BrainSegSlicer.worker").shared_worker()

    def pip_install(arguments):
        assert {"torch==2.2.2", "numpy==1.26.4"} <= {*arguments}
        (target := Path(arguments[arguments.index("--target") + 1])).mkdir()
        (target / "SimpleITK.py").write_text("raise ImportError('the private one came first')")

    worker.stop()
    monkeypatch.setattr(private, "are_needed", lambda: True)
    monkeypatch.setattr(slicer.util, "pip_install", pip_install)
    desktop.settings_file = str(tmp_path / "Slicer.ini")
    panel.logic.loadSample()
    click(panel, "segmentButton")
    assert "Nothing was installed" in desktop.messages[-1] and not list(tmp_path.iterdir())
    desktop.consents = True
    click(panel, "segmentButton")
    assert "the private one came first" in desktop.messages[-1]
    assert len(list(tmp_path.glob("BrainSeg/packages-python3.*/SimpleITK.py"))) == 1


def test_segment_finds_misnamed_sequences_of_a_study(open_panel, desktop, click, data, tmp_path):
    panel, loaded = open_panel("ResectionCavity"), {}
    for name, description in (("t1", "T1 post"), ("t1c", "series 2"), ("flair", "T2")):
        image = sitk.ReadImage(data / f"postop/test/PGBM-003/{name}.nii.gz")
        series = write_series(tmp_path / name, image, description, StudyInstanceUID="1.2.3")
        loaded[name] = desktop.load_dicom(series, description)
    assert click(panel, "segmentButton") and not desktop.messages
    panel.refresh()
    assert {name: panel.selectors[name].currentNode() for name in loaded} == loaded
    assert panel.selectors["t2"].currentNode() is None


def test_the_chooser_takes_an_nnunet_results_folder(panel, wait, tmp_path):
    (tmp_path / "fold_0").mkdir()
    (tmp_path / "fold_0/checkpoint_final.pth").touch()
    (tmp_path / "plans.json").write_text(
        '{"dataset_name": "VS", "image_reader_writer": "SimpleITKIO"}'
    )
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "T1"}, "labels": {"VS": 1}}')
    panel.logic.loadSample()
    panel.logic.setOption("model", tmp_path)
    wait(lambda: "nnU-Net data set VS" in panel.ui.modelLabel.text)
    assert panel.ui.segmentButton.enabled
