"""A label's colour and display name. They depend on the label alone, so every report and user interface agrees."""

import colorsys
import hashlib

from edge_sc.labels import GAP, QUIET, UNKNOWN

# Spread out in the Oklab colour space, and away from the greys. This many colours cannot all be distinct to
# colour-blind readers, so always show the label's name too.
_COLOUR_BY_LABEL = {
    "aircraft": "#6f97d8",
    "alarm": "#ff4b23",
    "applause": "#e7bcf5",
    "appliance": "#886fb4",
    "baby_cry": "#ff94ba",
    "bang": "#a01021",
    "bells": "#e1d600",
    "birds": "#00a552",
    "cat": "#aeb25b",
    "children": "#f163b4",
    "construction": "#d38a00",
    "cough": "#be7592",
    "crowd": "#8078f8",
    "dog": "#90511a",
    "door": "#a09174",
    "doorbell": "#10c000",
    "engine": "#7a3b69",
    "fire": "#ff8862",
    "footsteps": "#61712c",
    "frogs": "#006036",
    "glass_break": "#47f3eb",
    "gunshot": "#2040f0",
    "horn": "#f8ad2e",
    "insects": "#8cd12f",
    "laughter": "#ffee8f",
    "livestock": "#888d00",
    "music": "#9b4de0",
    "poultry": "#c65e08",
    "railway": "#5538a9",
    "rain": "#217ce1",
    "road_traffic": "#b24a5c",
    "saw": "#d0cf97",
    "scream": "#9000a0",
    "siren": "#e7005a",
    "smoke_alarm": "#b00070",
    "snoring": "#aea6ff",
    "speech": "#c83cb4",
    "thunder": "#1c4d83",
    "typing": "#69d3a1",
    "ventilation": "#419b93",
    "water": "#07bad4",
    "waves": "#067290",
    "wind": "#98d1f1",
    QUIET: "#e2e2e2",
    UNKNOWN: "#b0b0b0",
    GAP: "#777777",
}
_DISPLAY_NAME_BY_LABEL = {"baby_cry": "Baby crying", "glass_break": "Breaking glass"}


def format_label_name(label: str) -> str:
    """`road_traffic` becomes `Road traffic`. A label with a capital letter, such as an AudioSet name, is unchanged."""
    if label in _DISPLAY_NAME_BY_LABEL:
        return _DISPLAY_NAME_BY_LABEL[label]
    if label != label.lower():
        return label
    words = label.replace("_", " ").strip() or label
    return words[:1].upper() + words[1:]


def get_label_colour(label: str) -> str:
    """As `#rrggbb`. A label outside the shipped vocabulary gets a saturated colour from a hash of its name."""
    if label in _COLOUR_BY_LABEL:
        return _COLOUR_BY_LABEL[label]
    digest = hashlib.sha256(label.encode("utf-8", "backslashreplace")).digest()
    hue, lightness, saturation = (byte / 256 for byte in digest[:3])
    channels = colorsys.hls_to_rgb(hue, 0.3 + 0.4 * lightness, 0.5 + 0.4 * saturation)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()
