"""Which cases teach and which judge. All cases of one patient stay together."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from brainseg.core.errors import BrainSegError
from brainseg.learning.training.prepare_case import Prepared

_HELD_OUT_SHARE = 0.2
_FEWEST_TO_HOLD_OUT = 5

_Patient = list[Prepared]


@dataclass(frozen=True)
class Split:
    train: list[Prepared]
    validation: list[Prepared]
    test: list[Prepared]


def check_folds(patients: int, folds: int) -> None:
    if patients < folds:
        raise BrainSegError(
            f"{folds} folds need at least {folds} patients, and there are {patients}."
        )


def splits_of(cases: Sequence[Prepared], folds: int, seed: int) -> dict[str, Split]:
    """Each fold's by its folder's name, and last, under "", the final model's."""
    by_role: dict[str, list[_Patient]] = {"": [], "train": [], "validation": [], "test": []}
    for patient in _patients(cases):
        roles = {each.case.split for each in patient} - {""}
        if len(roles) > 1:
            names = ", ".join(each.case.name for each in patient)
            raise BrainSegError(
                f"The cases {names} are one patient's, but lie in different splits."
            )
        by_role[roles.pop() if roles else ""].append(patient)
    random.Random(seed).shuffle(by_role[""])
    pool = by_role[""] + by_role["train"] + by_role["validation"]
    check_folds(len(pool), folds)

    def split(patients: list[_Patient], test: list[_Patient]) -> Split:
        validation = [p for p in patients if p in by_role["validation"]]
        if not validation and len(patients) >= _FEWEST_TO_HOLD_OUT:
            validation = [p for p in patients if p in by_role[""]][
                : round(_HELD_OUT_SHARE * len(patients))
            ]
        train = [p for p in patients if p not in validation]
        if not train:
            raise BrainSegError("No case is left to train on.")
        return Split(*([each for p in part for each in p] for part in (train, validation, test)))

    splits = {
        f"fold-{n + 1}": split([p for p in pool if p not in pool[n::folds]], pool[n::folds])
        for n in range(folds)
    }
    return splits | {"": split(pool, by_role["test"])}


def _patients(cases: Sequence[Prepared]) -> list[_Patient]:
    """Cases with the same image are one patient's too, whatever they are called."""
    group_of: dict[tuple[str, str], _Patient] = {}
    for each in cases:
        keys = [("patient", each.case.patient), ("image", each.image)]
        known = {id(group): group for key in keys if (group := group_of.get(key))}
        group = [*(member for others in known.values() for member in others), each]
        for member in group:
            group_of["patient", member.case.patient] = group_of["image", member.image] = group
    return list({id(group): group for group in group_of.values()}.values())
