"""What a site sets once, in one TOML file: its names, colours and types, and where it sends."""

import difflib
import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from brainseg.core.destinations import Destination, destination_from
from brainseg.core.errors import BrainSegError
from brainseg.core.extras import Thresholds, checked_prv_margin
from brainseg.core.names import millimetres, percent
from brainseg.core.node_settings import NodeSettings, node_settings_from
from brainseg.core.pass_limits import PassLimit
from brainseg.core.sequences import sequence_named
from brainseg.core.setting_tables import fields_of
from brainseg.core.structures import (
    INTERPRETED_TYPES,
    STRUCTURES,
    Colour,
    Structure,
    organ_key,
    prv_key,
    prv_parts,
    structure_key,
)

_LONGEST_ROI_NAME = 64
# A site may have had structures of its own under such names before BrainSeg drew these organs.
_ONCE_A_SITES_OWN = ("lens", "optic_nerve", "chiasm", "cochlea", "hippocampus")
_RESERVED = {key: each for key, each in STRUCTURES.items() if not key.startswith(_ONCE_A_SITES_OWN)}


@dataclass(frozen=True)
class Site:
    styles: dict[str, dict[str, Any]] = field(default_factory=dict)
    destinations: dict[str, Destination] = field(default_factory=dict)
    prv_margins_mm: dict[str, float] = field(default_factory=dict)
    series: dict[str, str] = field(default_factory=dict)
    """For a sequence, patterns for its description, apart by commas."""
    limits: dict[str, list[PassLimit]] = field(default_factory=dict)
    """By task."""
    node: NodeSettings = field(default_factory=NodeSettings)
    thresholds: Thresholds = Thresholds()

    def styled(self, structure: Structure) -> Structure:
        return replace(structure, **self.styles.get(structure.key, {}))

    def key_named(self, name: str) -> str:
        """A structure is known by its key, its title, or its ROI name here or by default."""
        wanted = structure_key(name).removesuffix("_rulebased").removesuffix("_rule_based")
        if prv := re.fullmatch(r"(.+?)_prv_?(\d+(?:_\d)?)(?:_mm)?(_[lr])?", wanted):
            organ = self.key_named(prv[1] + (prv[3] or ""))
            wanted = (
                key if prv_parts(key := prv_key(organ, float(prv[2].replace("_", ".")))) else wanted
            )
        for key, style in self.styles.items():
            if prv_parts(key) and wanted == structure_key(style.get("roi_name", key)):
                return key
        for known in STRUCTURES.values() if wanted not in STRUCTURES else ():
            if wanted in map(
                structure_key, (known.title, known.roi_name, self.styled(known).roi_name)
            ):
                return known.key
        return wanted if wanted in self.styles else organ_key(wanted) or wanted

    def destination(self, text: str) -> Destination:
        """One of the site's by its name, or any as `AETITLE@HOST:PORT`."""
        if found := self.destinations.get(text.strip().casefold()):
            return found
        if parts := re.fullmatch(r"(.+)@\[?([^@\s]+?)\]?:(\d+)", text.strip()):
            return Destination(parts[1], parts[2], int(parts[3]))
        known = f", or one of: {', '.join(self.destinations)}" if self.destinations else ""
        raise BrainSegError(f"'{text}' is not a destination. Give AETITLE@HOST:PORT{known}.")


def load_site() -> Site:
    chosen = os.environ.get("BRAINSEG_SITE")
    path = Path(chosen) if chosen else Path.home() / ".config" / "brainseg" / "site.toml"
    if not (chosen or path.exists()):
        return Site()
    try:
        text = path.read_text("utf-8-sig")
        settings = fields_of(
            tomllib.loads(text), "structures destinations prv series limits serve thresholds"
        )
        styles = {structure_key(k): _style(v) for k, v in settings.get("structures", {}).items()}
        _check_structures(styles, text)
        destinations = settings.get("destinations", {})
        return Site(
            styles,
            {name.casefold(): destination_from(table) for name, table in destinations.items()},
            _prv_margins(settings.get("prv", {})),
            _series_rules(settings.get("series", {})),
            _limits_by_task(settings.get("limits", {})),
            node_settings_from(settings.get("serve", {})),
            _thresholds(settings.get("thresholds", {})),
        )
    except OSError as error:
        raise BrainSegError(f"Cannot read the site settings {path}: {error.strerror}.") from error
    except (ValueError, TypeError, AttributeError, BrainSegError) as error:
        cause = str(error).rstrip(".")
        raise BrainSegError(f"The site settings {path} are not valid: {cause}.") from error


def _check_structures(styles: dict[str, dict[str, Any]], text: str) -> None:
    """A slip in a key would be ignored, and a name that is taken would rename another ROI."""

    def line_of(word: str, start: int = 0) -> int:
        lines = enumerate(text.casefold().splitlines(), 1)
        pattern = rf"^[^#]*(?<![^\W_]){re.escape(word.casefold()).replace('_', '.')}(?![^\W_])"
        return next((n for n, line in lines if n >= start and re.search(pattern, line)), start)

    names = {key: structure.roi_name for key, structure in _RESERVED.items()}
    names |= {key: style["roi_name"] for key, style in styles.items() if "roi_name" in style}
    for key, style in styles.items():
        if not (key in STRUCTURES or prv_parts(key)) and (meant := _misspelt(key)):
            raise ValueError(
                f"line {line_of(key)} names '{key}', which should perhaps be '{meant}'"
            )
        name = style.get("roi_name", "")
        for other in (other for other in names if other != key):
            if name.casefold() == names[other].casefold():
                raise ValueError(
                    f"line {line_of(name, line_of(key))} gives '{key}' the name \"{name}\", "
                    f"which '{other}' has too. Rename one of them"
                )


def _misspelt(key: str) -> str | None:
    """The known key that this one is a slip for. Any other is a structure of the site's own."""
    for known in _RESERVED.values():
        names = (structure_key(known.title), structure_key(known.roi_name))
        if key in names or sorted(key) == sorted(known.key):
            return known.key
    if re.fullmatch(r"[gcip]tv_?\w{0,1}\d*", key):  # a further target, as in gtv2 or itv
        return None
    if re.sub(r"_?\d+$", "", key) in STRUCTURES:  # a second one, as in cavity2
        return None
    return next(iter(difflib.get_close_matches(key, _RESERVED, 1, 0.82)), None)


def _limits_by_task(tables: dict[str, Any]) -> dict[str, list[PassLimit]]:
    limits: dict[str, list[PassLimit]] = {}
    for task, table in tables.items():
        limits.setdefault(task.lower(), []).extend(_limits(table))
    return limits


def _limits(table: dict[str, Any]) -> list[PassLimit]:
    if loose := [name for name, figures in table.items() if not isinstance(figures, dict)]:
        raise ValueError(f"the limit '{loose[0]}' must stand under [limits.TASK.STRUCTURE]")
    return [PassLimit.parse(key, *limit) for key in table for limit in table[key].items()]


def _thresholds(table: dict[str, Any]) -> Thresholds:
    """q lies below the other side, so it may be written with a minus."""
    given = {name: percent(str(value)) for name, value in fields_of(table, "p q").items()}
    usual = Thresholds()
    return Thresholds(given.get("p", usual.p_percent), abs(given.get("q", usual.q_percent)))


def _series_rules(table: dict[str, Any]) -> dict[str, str]:
    rules = {}
    for name, patterns in table.items():
        if not (sequence := sequence_named(name)):
            raise ValueError(f"'{name}' under [series] is not a sequence, such as t1c or flair")
        rules[sequence] = patterns if isinstance(patterns, str) else ",".join(patterns)
    return rules


def _prv_margins(table: dict[str, Any]) -> dict[str, float]:
    """A paired organ's name without a side stands for both."""
    margins: dict[str, float] = {}
    organs = [key for key, structure in STRUCTURES.items() if structure.role == "organ"]
    for name, margin in table.items():
        meant = {Site().key_named(name + side) for side in ("", "_l", "_r")}.intersection(organs)
        if not meant:
            raise ValueError(f"'{name}' under [prv] is not one of: {', '.join(organs)}")
        margins |= dict.fromkeys(sorted(meant), checked_prv_margin(millimetres(str(margin))))
    return margins


def _style(table: dict[str, Any]) -> dict[str, Any]:
    fields, style = fields_of(table, "name colour type"), {}
    if "name" in fields:
        style["roi_name"] = fields["name"].strip()
        if not 0 < len(style["roi_name"]) <= _LONGEST_ROI_NAME:
            raise ValueError(f"a name has 1 to {_LONGEST_ROI_NAME} characters")
    if "type" in fields:
        style["interpreted_type"], style["type_is_the_sites"] = fields["type"].strip().upper(), True
        if style["interpreted_type"] not in INTERPRETED_TYPES:
            raise ValueError(f"'{fields['type']}' is not one of: {', '.join(INTERPRETED_TYPES)}")
    if "colour" in fields:
        style["colour"] = _colour(fields["colour"])
    return style


def _colour(given: Any) -> Colour:
    if isinstance(given, str) and re.fullmatch(r"#?[0-9a-fA-F]{6}", given.strip()):
        given = list(bytes.fromhex(given.strip().lstrip("#")))
    if not (len(given) == 3 and all(isinstance(n, int) and 0 <= n <= 255 for n in given)):
        raise ValueError(f'{given!r} is not a colour such as "#ff8000" or [255, 128, 0]')
    return given[0], given[1], given[2]
