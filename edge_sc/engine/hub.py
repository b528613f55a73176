"""Resolves a model argument that is a path or a Hugging Face Hub id.

`owner/name` is also a relative path, and a mistyped path must not be sent to a server. A download therefore
requires the `hf://` prefix.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edge_sc.errors import UserError

HUB_PREFIX = "hf://"

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
# The ids that the documentation and the training presets use need no prefix.
_WELL_KNOWN_HUB_IDS = (
    "MIT/ast-finetuned-audioset-10-10-0.4593",
    "timm/deit_tiny_patch16_224.fb_in1k",
    "timm/deit_base_patch16_224.fb_in1k",
)


def _download_snapshot(hub_id: str, file_patterns: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    if not _HUB_ID.fullmatch(hub_id):
        raise UserError(f"{HUB_PREFIX}{hub_id} is not a hub id; the form is {HUB_PREFIX}OWNER/NAME")
    try:
        return Path(snapshot_download(hub_id, allow_patterns=list(file_patterns)))
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot download {hub_id} from the model hub: {reason}") from error


def _find_cached_snapshot(hub_id: str) -> Path | None:
    """Reads only the local cache."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config_path = try_to_load_from_cache(hub_id, "config.json")
    except ValueError:  # not a valid repository id
        return None
    return Path(config_path).parent if isinstance(config_path, str) else None


def resolve_path(source: str | Path, file_patterns: Sequence[str]) -> Path:
    """The existing local path for `source`. For a hub id, downloads the files that match `file_patterns`."""
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        return _download_snapshot(source.removeprefix(HUB_PREFIX), file_patterns)
    path = Path(source)
    with suppress(RuntimeError):  # `~user` names an unknown user
        path = path.expanduser()
    if path.exists():
        return path
    if source in _WELL_KNOWN_HUB_IDS:
        return _download_snapshot(str(source), file_patterns)
    message = f"{source}: no such file or directory"
    if isinstance(source, str) and _HUB_ID.fullmatch(source) and not path.parent.exists():
        cached_path = _find_cached_snapshot(source)
        if cached_path is not None:
            return cached_path
        message += f"; to download it from the model hub, use {HUB_PREFIX}{source}"
    raise UserError(message)
