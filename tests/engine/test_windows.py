import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.engine.windows import compute_covering_starts, cut_windows


@given(st.integers(1, 30), st.integers(1, 30), st.lists(st.integers(-40, 40), max_size=5), st.sampled_from([None, -1]))
def test_windows_equal_slices_of_the_padded_frames(frame_count, window_frames, starts, padding_value):
    frames = np.arange(2 * frame_count, dtype=np.float32).reshape(-1, 2)
    pad_options = {"mode": "wrap"} if padding_value is None else {"constant_values": padding_value}
    padded = np.pad(frames, ((100, 100), (0, 0)), **pad_options)
    for start, window in zip(starts, cut_windows(frames, starts, window_frames, padding_value), strict=True):
        np.testing.assert_array_equal(window, padded[100 + start : 100 + start + window_frames], strict=True)


@given(st.integers(0, 5000), st.integers(10, 300))
def test_covering_windows_omit_at_most_a_tenth_of_a_window(frame_count, window_frames):
    starts = compute_covering_starts(frame_count, window_frames)
    covered_indices = {index for start in starts for index in range(start, start + window_frames)}
    assert len(set(range(frame_count)) - covered_indices) <= window_frames / 10
    assert len(starts) <= frame_count // window_frames + 1
