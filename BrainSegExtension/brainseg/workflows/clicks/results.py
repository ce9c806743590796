"""A result with clicks followed."""

from collections.abc import Sequence
from dataclasses import replace

import SimpleITK as sitk

from brainseg.anatomy.lesions import is_settled
from brainseg.core.clicks import Click
from brainseg.networks.device import Runner
from brainseg.tasks.result import Result
from brainseg.workflows.clicks.corrector import Corrector


def with_clicks(result: Result, clicks: Sequence[Click], run: Runner) -> Result:
    corrector, masks, done = (
        Corrector(result.task, result.exam, run),
        dict(result.masks),
        [*result.clicks],
    )
    changed: dict[str, sitk.Image] = {}
    for click in clicks:
        changed |= corrector.follow(masks | changed, [click], done)
        done.append(click)
    by_hand = {s.key for s in result.structures if s.algorithm != "AUTOMATIC"} - result.clicked
    corrected = result.including(changed)
    return replace(
        corrected,
        structures=[
            replace(s, algorithm="SEMIAUTOMATIC") if s.key in changed else s
            for s in corrected.structures
        ],
        findings=[each for each in corrected.findings if not is_settled(each, changed)],
        probabilities={
            key: each for key, each in result.probabilities.items() if key not in changed
        },
        models=list(
            {card.name: card for card in [*result.models, corrector.refiner.card]}.values()
        ),
        clicks=done,
        clicked=result.clicked | (changed.keys() - by_hand),
    )
