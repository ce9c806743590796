"""The standard head frame: LPS millimetres with the origin at the brainstem's centroid.

Positions are the mirror-averaged means of the 50 training heads (SynthSeg label maps and IXI).
Paired places are given for the left side, where x is positive.
"""

from enum import IntEnum

from brainseg.core.geometry import Vector

SIDES = {"left": 1.0, "right": -1.0}
COCHLEA: Vector = (34.5, -11.5, -8.3)  # from the fundus, as in 139 clinicians' contours
CANAL_FUNDUS: Vector = (33.0, -7.5, -6.0)
CANAL_OPENING: Vector = (23.0, -5.5, -5.5)
INTO_PETROUS_BONE: Vector = (0.7, -0.7, -0.14)

# The anatomy network gives positions in this unit, which keeps its outputs near 1.
POSITION_UNIT_MM = 40.0


class Region(IntEnum):
    """What the anatomy network tells apart."""

    OUTSIDE = 0
    EYE = 1
    VEIN = 2
    CSF = 3
    VENTRICLE = 4
    CEREBRUM = 5
    CEREBELLUM = 6
    BRAINSTEM = 7


INTRACRANIAL = slice(Region.CSF, None)
BRAIN = (Region.CEREBRUM, Region.CEREBELLUM, Region.BRAINSTEM)


class Organ(IntEnum):
    """What the organs network tells apart. From FLUID on, all lie inside the dura."""

    OUTSIDE = 0
    EYE = 1
    OPTIC_NERVE = 2
    FLUID = 3
    CHIASM = 4
    VENTRICLE = 5
    LEFT = 6
    RIGHT = 7
    CEREBELLUM = 8
    BRAINSTEM = 9
