"""The tasks that the command, Python and Slicer offer."""

from brainseg.core.errors import BrainSegError
from brainseg.tasks.cavity import CavityTask
from brainseg.tasks.gbm_dti import GbmDtiTask
from brainseg.tasks.schwannoma import SchwannomaTask
from brainseg.tasks.task import Task

TASKS: dict[str, Task] = {}


def register(task: Task) -> None:
    TASKS[task.key] = task


def get_task(key: str) -> Task:
    if key not in TASKS:
        raise BrainSegError(f"There is no task '{key}'. Choose from: {', '.join(TASKS)}.")
    return TASKS[key]


register(SchwannomaTask())
register(CavityTask())
register(GbmDtiTask())
