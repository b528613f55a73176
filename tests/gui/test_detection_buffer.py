from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from edge_sc.daemon.outputs.view_messages import DetectionMessage
from edge_sc.gui.detection_buffer import MAX_LANES, DetectionBuffer, ReviewedSpan, assign_lanes


def create_detection(uid, start_s, end_s, label="dog", is_open=False):
    return DetectionMessage(id=uid, start_s=start_s, end_s=end_s, label=label, confidence=0.8, is_open=is_open)


def test_open_detection_is_current_until_it_is_replaced_or_closed():
    buffer = DetectionBuffer()
    buffer.add_detections([create_detection("a", 1, 2, is_open=True), create_detection("b", 1, 2, "cat", is_open=True)])
    assert len(buffer.get_detections(100)) == 2
    buffer.add_detections([create_detection("a", 1, 3)])
    assert [detection.id for detection in buffer.get_detections(100)] == ["b"]
    buffer.close_detections()
    assert not buffer.get_detections(100)
    buffer.remove_before(2.5)
    assert [detection.id for detection in buffer.get_detections()] == ["a"]


def test_reviews_apply_by_label_and_overlap_also_to_later_detections():
    buffer = DetectionBuffer()
    buffer.add_detections([create_detection("a", 1, 2), create_detection("b", 1, 2, "cat")])
    buffer.set_reviews(
        [ReviewedSpan(1.2, 2.2, "dog", "rejected", None), ReviewedSpan(5, 6, "dog", "relabelled", "fox")]
    )
    buffer.add_detections([create_detection("c", 5, 6), create_detection("d", 8, 9), create_detection("e", 11, 12)])
    assert buffer.summarise_detections(0, 20) == [("dog", 2, 0.8), ("cat", 1, 0.8), ("fox", 1, 0.8)]


@given(st.lists(st.lists(st.sampled_from("abcdefghijk")), max_size=6))
def test_labels_keep_their_lanes_and_share_only_the_last_one(views):
    lanes = {}
    for labels in views:
        previous_lanes = lanes
        lanes = assign_lanes(previous_lanes, Counter(labels))
        assert set(lanes) == set(labels)
        assert len(set(lanes.values())) == min(len(lanes), MAX_LANES)
        for label in set(lanes) & set(previous_lanes):
            assert previous_lanes[label] in (lanes[label], MAX_LANES - 1)
