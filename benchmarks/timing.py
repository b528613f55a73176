"""CPU timing that is robust to other load on the machine, and Markdown tables."""

import statistics
import time
from itertools import chain


def measure_cpu_times(functions, round_count):
    """Returns the median process time of each function, by name. Runs are interleaved, so drift affects all equally."""
    times_s = {name: [] for name in functions}
    for round_index in range(round_count + 1):
        for name, function in functions.items():
            start_s = time.process_time()
            function()
            if round_index:  # round 0 is the warm-up
                times_s[name].append(time.process_time() - start_s)
    return {name: statistics.median(values) for name, values in times_s.items()}


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
