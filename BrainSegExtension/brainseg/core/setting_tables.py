"""A table of the site settings, with its keys in any letter case."""

import re
from typing import Any


def fields_of(table: dict[str, Any], allowed: str) -> dict[str, Any]:
    fields = {
        re.sub(r"[- ]", "_", key.lower()).replace("color", "colour"): value
        for key, value in table.items()
    }
    if unknown := fields.keys() - allowed.split():
        raise ValueError(f"'{min(unknown)}' is not one of: {', '.join(allowed.split())}")
    if len(fields) < len(table):
        raise ValueError(f"one of these is given in two spellings: {', '.join(table)}")
    return fields
