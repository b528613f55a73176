import math
import os
import subprocess
import sys
from itertools import combinations

from edge_sc.formats.palette import format_label_name, get_label_colour

ADDITIONAL_LABELS = {"crowd", "smoke_alarm", "scream", "gunshot", "doorbell", "quiet", "unknown"}


def test_shipped_labels_have_distinct_colours(default):
    colours = [bytes.fromhex(get_label_colour(label)[1:]) for label in {*default.labels, *ADDITIONAL_LABELS}]
    assert min(math.dist(*pair) for pair in combinations(colours, 2)) > 25


def test_other_labels_have_same_colour_in_every_process():
    code = "from edge_sc.formats.palette import get_label_colour; print(get_label_colour('kettle'))"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True)
    assert output.strip() == get_label_colour("kettle")
    assert get_label_colour("kettle") != get_label_colour("toaster")


def test_display_names_are_capitalised_words():
    labels = "road_traffic", "baby_cry", "Vehicle horn, car horn", "iPhone_ring", "_"
    expected = ["Road traffic", "Baby crying", "Vehicle horn, car horn", "iPhone_ring", "_"]
    assert [format_label_name(label) for label in labels] == expected
