"""Upgrades a parsed `config.json` to the current format, in memory. A stored model directory is never modified.

To change the format: increment `FORMAT_VERSION`, add a function to `_MIGRATIONS`, and add a directory written in
the new format to `tests/stored`. Define new fields with `define_optional_field`, so that fingerprints are preserved.
"""

from collections.abc import Callable
from typing import Any

from edge_sc.engine.config import FORMAT_VERSION

RawConfig = dict[str, Any]


def _migrate_format_1(raw_config: RawConfig) -> RawConfig:
    """Format 1 is format 2 without a detection head. `models.weights` reads its dense masked layers."""
    return raw_config | {"format_version": 2}


_MIGRATIONS: dict[int, Callable[[RawConfig], RawConfig]] = {1: _migrate_format_1}
SUPPORTED_VERSIONS = (*_MIGRATIONS, FORMAT_VERSION)


def migrate_config(raw_config: RawConfig) -> RawConfig:
    """The `format_version` of `raw_config` must be in `SUPPORTED_VERSIONS`."""
    while raw_config["format_version"] != FORMAT_VERSION:
        raw_config = _MIGRATIONS[raw_config["format_version"]](raw_config)
    return raw_config
