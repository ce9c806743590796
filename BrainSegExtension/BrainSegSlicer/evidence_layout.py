"""Four linked axial views: the T1c, the FLAIR, and p and q as a percentage of the other side."""

import slicer

from brainseg.core.errors import BrainSegError
from brainseg.core.sequences import PERCENT_WINDOW
from BrainSegSlicer import drafts, records, views
from BrainSegSlicer.volumes import Node

LAYOUT_ID = 7420
_LABELS = {"t1c": "T1c", "flair": "FLAIR", "p_percent": "p", "q_percent": "q"}
_VIEW_GROUP = 74


def _view(label: str) -> str:
    return (
        f'<item><view class="vtkMRMLSliceNode" singletontag="BrainSeg{label}">'
        '<property name="orientation" action="default">Axial</property>'
        f'<property name="viewlabel" action="default">{label}</property>'
        f'<property name="viewgroup" action="default">{_VIEW_GROUP}</property></view></item>'
    )


def _description() -> str:
    four = list(map(_view, _LABELS.values()))
    rows = (
        f'<item><layout type="horizontal">{a}{b}</layout></item>' for a, b in (four[:2], four[2:])
    )
    return f'<layout type="vertical">{"".join(rows)}</layout>'


def register_layout() -> None:
    """A saved scene keeps only the layout's number, so it must be known before one is opened."""
    if manager := slicer.app.layoutManager():
        layout = manager.layoutLogic().GetLayoutNode()
        if not layout.IsLayoutDescription(LAYOUT_ID):
            layout.AddLayoutDescription(LAYOUT_ID, _description())


def show_evidence(draft: Node) -> None:
    shown = {name: drafts.source_volume(draft, name) for name in _LABELS}
    if not all(shown.values()):
        raise BrainSegError("This draft has no maps from the rule for p and q.")
    register_layout()
    manager = slicer.app.layoutManager()
    manager.setLayout(LAYOUT_ID)
    for name, volume in shown.items():
        assert volume
        if name.endswith("percent"):
            volume.GetDisplayNode().SetAutoWindowLevel(False)
            volume.GetDisplayNode().SetWindowLevelMinMax(*PERCENT_WINDOW)
        logic = manager.sliceWidget(f"BrainSeg{_LABELS[name]}").sliceLogic()
        layers = logic.GetSliceCompositeNode()
        layers.SetBackgroundVolumeID(shown["t1c"].GetID() if shown["t1c"] else None)
        logic.FitSliceToAll()  # to one image, so that all four show the same field
        layers.SetBackgroundVolumeID(volume.GetID())
        layers.SetLinkedControl(True)
    if lesions := records.record_of(draft).structures["flair"].lesions:
        views.jump_to(draft, lesions[0].centre_lps_mm)
