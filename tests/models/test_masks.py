import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.models.grouping import group_units
from edge_sc.models.masks import compute_frito_blocks, frito_mask, mclnn_mask


def read_golden_masks(shared, kind):
    cases = json.loads((shared / "golden-masks.json").read_text())[kind]
    assert cases
    return [(case, np.array([[bit == "1" for bit in row] for row in case["mask"]])) for case in cases]


def test_mclnn_masks_equal_the_authors(shared):
    for case, expected in read_golden_masks(shared, "mclnn"):
        assert np.array_equal(mclnn_mask(*(case[k] for k in ("features", "hidden", "bandwidth", "overlap"))), expected)


def test_frito_masks_equal_the_authors(shared):
    for case, expected in read_golden_masks(shared, "frito"):
        assert np.array_equal(frito_mask(*(case[k] for k in ("rows", "columns", "globals", "r", "v"))), expected)


def test_frito_masks_equal_the_authors_under_patchout(shared):
    for case, expected in read_golden_masks(shared, "frito_patchout"):
        columns = len(case["kept_columns"])
        mask = frito_mask(case["rows"], columns, case["globals"], case["r"], case["v"], case["kept_rows"])
        assert np.array_equal(mask, expected)


def test_published_masks_have_the_published_sizes():
    shallow = mclnn_mask(120, 300, 20, -5)
    assert (shallow.sum(), (~shallow.any(axis=0)).sum()) == (4980, 21)
    assert frito_mask(12, 99, 2, 6, 1).sum() == 710_428
    assert len(compute_frito_blocks(range(12), 1, 8)) == 9


@pytest.mark.parametrize(("bandwidth", "overlap"), [(0, 0), (11, 0), (4, 5)])
def test_invalid_bandwidths_are_rejected(bandwidth, overlap):
    with pytest.raises(ValueError, match="bandwidth"):
        mclnn_mask(10, 10, bandwidth, overlap)


@given(st.sets(st.integers(0, 15), min_size=1), st.integers(1, 8), st.integers(1, 6))
def test_row_blocks_are_equivalent_to_the_mask(kept_rows, r, v):
    rebuilt = np.zeros((len(kept_rows), len(kept_rows)), bool)
    for block in compute_frito_blocks(sorted(kept_rows), r, v):
        rebuilt[np.ix_(block.queries, block.keys)] = True
    assert np.array_equal(rebuilt, frito_mask(16, 1, 0, r, v, sorted(kept_rows)))


@given(st.integers(1, 70), st.integers(1, 70), st.data())
def test_groups_contain_every_live_weight_once(features, hidden, data):
    bandwidth = data.draw(st.integers(1, features))
    mask = mclnn_mask(features, hidden, bandwidth, data.draw(st.integers(-9, bandwidth)))
    grouping = group_units(mask, taps=3)
    packed = grouping.pack_kernel(mask.T[..., None].astype(int))
    assert np.array_equal(packed.sum(axis=(1, 2))[grouping.output_indices], mask.sum(axis=0))


def test_grouping_skips_most_of_the_shallow_layer():
    grouping = group_units(mclnn_mask(120, 300, 20, -5), taps=31)
    assert grouping.units.size * grouping.features.shape[1] < 120 * 300 / 3
