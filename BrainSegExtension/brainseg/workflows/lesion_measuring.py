"""Give each lesion the measures that its task has, besides its volume."""

from collections.abc import Iterable
from dataclasses import replace

from brainseg.networks.device import Runner
from brainseg.tasks.result import Result


def with_lesion_measures(result: Result, run: Runner, sides: Iterable[str] = ()) -> Result:
    """`sides` are made ready for a lesion that may be drawn there later."""
    task, around = result.task, dict(result.surroundings)
    own = [s.key for s in result.structures if s.role == "lesion"]
    for side in sorted({*sides, *(one.side for key in own for one in result.lesions[key])}):
        if side not in around and (found := task.surroundings_of(result.exam, side, run)):
            around[side] = found
    measured = {
        key: task.with_measures(key, result.lesions[key], result.masks[key], around) for key in own
    }
    return replace(result, surroundings=around, lesions=result.lesions | measured)
