"""The values of a detection's `clip_withheld` column. They are stored."""

SAVED = "saved"  # only counted: the column is NULL
PENDING = "pending"
SPEECH = "speech"
QUOTA = "quota"
DISK_ERROR = "disk_error"
OVERLOAD = "overload"
INTERRUPTED = "interrupted"
DELETED = "deleted"

_DESCRIPTIONS = {
    PENDING: "The clip is still being recorded",
    SPEECH: "The speech guard withheld the clip, because it may contain speech",
    QUOTA: "The clip did not fit in the quota or in the free disk space",
    DISK_ERROR: "The clip could not be written to the disk",
    OVERLOAD: "The clip was dropped, because the disk was too slow",
    INTERRUPTED: "The daemon was killed before it saved the clip",
    DELETED: "The clip was deleted to stay within the quota or to free disk space",
}


def describe_withheld_reason(reason: str) -> str:
    return _DESCRIPTIONS.get(reason, reason)
