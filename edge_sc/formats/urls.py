"""Parsing URLs as users type them, and deriving names that contain no secret.

A secret can be anywhere but in the scheme, host and port, so redaction works from an allowlist. A path and query
that are not on it are replaced by a short digest, which keeps the streams of one host distinct.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote

from edge_sc.errors import UserError

ESCAPING_HINT = "write @ / ? # % in a user name or password as %40 %2F %3F %23 %25"

_URL_PATTERN = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?P<remainder>.*)", re.DOTALL)
_HOST_PATTERN = re.compile(r"(?:\[[\w:.%]+\]|[\w.-]*)(?::\d{0,5})?")
_MISTYPED_URL_PATTERN = re.compile(
    r"""..:/                        # a scheme, as opposed to a drive letter
    | ^\s*\w\w+//                   # a scheme without its colon
    | ^[^/\s]*:(?!\s).*@            # user:password@host
    | [?&;]\w+=                     # a query
    | ^[\w-]+(?:\.[\w-]+)+/         # host.domain/path
    | ^[\w.-]+:\d+/                 # host:port/path
    """,
    re.VERBOSE | re.DOTALL,
)
_CHANNEL_SUFFIX_PATTERN = re.compile(r"(.*?)(, channel \d+)?", re.DOTALL)

# The patterns and digest parameters below determine stored source names. Changing them renames sources.
_PUBLIC_WORDS = (
    "aac|amp|audio|av|axis|cam|camera|cgi|ch|channel|channels|flac|h|hls|index|listen|live|m|main|media|mic|mp|ogg"
    "|onvif|opus|pcm|playlist|preview|profile|realmonitor|sdp|stream|streaming|sub|subtype|u|unicast|video|wav"
)
_PUBLIC_RESOURCE_PATTERN = re.compile(rf"(?:(?:{_PUBLIC_WORDS})(?![a-z])|\d{{1,3}}(?!\d)|[/?&=._-])*", re.IGNORECASE)
_MAX_PUBLIC_DIGITS = 6
_CREDENTIAL_PATTERNS = (
    re.compile(r"(?i)\b(\w*(?:pass\w*|pwd?|token|key|secret|auth\w*|sig\w*|streamid)=)[^&;]*"),
    re.compile(r"(?i)\b(\w*(?:pass\w*|pas|psw|pwd?)=)[^&]*"),
)
_DIGEST_BYTES = 3  # short, so that it cannot confirm a guessed secret
_DIGEST_ITERATIONS = 20_000
_REDACTED_PATTERN = re.compile(rf"[\w+.-]+://(?:{_HOST_PATTERN.pattern}/)?#[0-9a-f]{{{2 * _DIGEST_BYTES}}}")


@dataclass(frozen=True, repr=False)
class Url:
    scheme: str
    userinfo: str  # as typed, without the final `@`
    host: str  # with the port
    resource: str  # path, query and fragment

    def format_escaped(self) -> str:
        """The complete URL, with the reserved characters of `userinfo` percent-encoded."""
        userinfo = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", self.userinfo)
        prefix = quote(userinfo, safe="%:", errors="surrogateescape") + "@" if userinfo else ""
        return f"{self.scheme.lower()}://{prefix}{self.host}{self.resource}"


def is_url(text: str) -> bool:
    """Whether `text` is a URL or a mistyped one, and so may contain a secret."""
    return _MISTYPED_URL_PATTERN.search(text) is not None


def _split_authority(text: str) -> tuple[str, str]:
    authority = re.split(r"[/?#]", text, maxsplit=1)[0]
    return authority, text[len(authority) :]


def _find_userinfo(remainder: str) -> str | None:
    """The userinfo at the start of `remainder`, which may contain unescaped reserved characters. None if ambiguous."""
    authority, resource = _split_authority(remainder)
    standard_userinfo, _, standard_host = authority.rpartition("@")
    if "@" not in resource:
        return standard_userinfo
    if _HOST_PATTERN.fullmatch(standard_host) and not resource.startswith("#"):
        is_qualified_host = re.search(r"[.\]]|^localhost\b", standard_host)
        is_in_parameter = re.match(r"/[^@]*\w=[^@]*@", resource)
        return standard_userinfo if is_qualified_host and (is_in_parameter or ":" not in authority) else None
    if re.search(r"@.*[/?].*@", resource, re.DOTALL):
        return None
    return remainder.rpartition("@")[0]


def parse_url(text: str) -> Url:
    """Raises a UserError, which quotes no part of `text`, if the URL is malformed or ambiguous."""
    match = _URL_PATTERN.fullmatch(text.strip())
    if not match or not match["remainder"]:
        raise UserError("a URL starts like rtsp://host/")
    remainder = match["remainder"]
    userinfo = _find_userinfo(remainder)
    if userinfo is None:
        raise UserError(f"the URL's host is ambiguous; {ESCAPING_HINT}, and @ in a path or query as %40")
    host, resource = _split_authority(remainder.removeprefix(f"{userinfo}@"))
    if not _HOST_PATTERN.fullmatch(host):
        raise UserError(f"the URL's host or port is invalid; {ESCAPING_HINT}")
    return Url(match["scheme"], userinfo, host, resource)


def _is_public_resource(resource: str) -> bool:
    digit_count = sum(character.isdigit() for character in resource)
    return digit_count <= _MAX_PUBLIC_DIGITS and _PUBLIC_RESOURCE_PATTERN.fullmatch(resource) is not None


def _compute_digest(text: str) -> str:
    """Recognised credentials are left out, so that a changed password does not rename a source."""
    for pattern in _CREDENTIAL_PATTERNS:
        text = pattern.sub(r"\1***", text)
    data = text.encode(errors="backslashreplace")
    return hashlib.pbkdf2_hmac("sha256", data, b"edge-sc", _DIGEST_ITERATIONS, _DIGEST_BYTES).hex()


@lru_cache(maxsize=1024)
def redact_url(text: str) -> str:
    """A stable name for a URL that is safe to show and store. Idempotent; text that is no URL is unchanged."""
    if not is_url(text) or _REDACTED_PATTERN.fullmatch(text):
        return text
    try:
        url = parse_url(text)
    except UserError:
        return f"url://#{_compute_digest(text.rpartition('@')[2])}"
    origin = f"{url.scheme}://{url.host}"
    if _is_public_resource(url.resource):
        return origin + url.resource
    return f"{origin}/#{_compute_digest(url.resource)}"


def redact_source_name(name: str) -> str:
    """Maps a source name, also one that an older log stores, to today's name of the same source. Idempotent."""
    if not _URL_PATTERN.fullmatch(name):
        return name
    match = _CHANNEL_SUFFIX_PATTERN.fullmatch(name)
    assert match
    return redact_url(match[1]) + (match[2] or "")
