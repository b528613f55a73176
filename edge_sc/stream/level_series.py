"""The log's further measurements of each second, by kind. Levels are in 0.01 dBFS."""

import numpy as np

from edge_sc.dsp.band_meter import NOMINAL_FREQUENCIES_HZ
from edge_sc.dsp.preprocessor import CHUNKS_PER_S

FAST = "fast"  # the A-weighted Fast level at the end of each 125 ms
C_WEIGHTED = "c"  # LCeq and LCpeak
BANDS = "bands"  # unweighted third-octave Leq
SERIES_WIDTHS = {FAST: CHUNKS_PER_S, C_WEIGHTED: 2, BANDS: len(NOMINAL_FREQUENCIES_HZ)}  # values per second
SERIES_DTYPE = np.dtype("<i2")
NO_LEVEL_CB = -32768  # of a band that is not below the Nyquist frequency
