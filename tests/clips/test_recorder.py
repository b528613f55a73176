"""Which audio becomes a clip, and what the speech guard withholds."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.clips.recorder import ClipRecorder
from edge_sc.clips.selection import ClipSelection, select_clip_labels
from edge_sc.clips.speech_guard import SpeechGuard
from edge_sc.errors import UserError
from edge_sc.scenelog.records import ClipRecord, WriteBatch
from edge_sc.settings import ClipSettings
from edge_sc.stream.segment import Segment
from tests.clips.scripted_stream import CONFIG, HOP_S, LABELS, RATE_HZ, create_decision, create_ramp, generate_stream

BARK = ("bark", "dog", 10, 12)  # its clip is from 7 s to 13 s


def create_recorder(labels=("dog",), origin_s=0, **settings):
    clip_settings = ClipSettings(labels=labels, **settings)
    selection = select_clip_labels(clip_settings, CONFIG, LABELS)
    return ClipRecorder(
        clip_settings,
        selection,
        CONFIG,
        RATE_HZ,
        lambda position_s: origin_s + position_s,
        lambda start_s, label: f"{start_s:g} {label}",
    )


def record_clips(stream, **arguments):
    """Returns the clips, and all batches as one."""
    recorder = create_recorder(**arguments)
    clips = []
    all_records = WriteBatch()
    for result, batch in stream:
        recorder.handle_result(result)
        clips += recorder.process_batch(batch).recorded
        all_records.extend(batch)
    return clips, all_records


@given(
    onset_s=st.integers(0, 25), duration_s=st.integers(1, 30), pre_roll_s=st.integers(0, 6), origin_s=st.integers(0, 9)
)
def test_clip_is_the_detection_with_pre_roll_and_post_roll_within_the_limits(onset_s, duration_s, pre_roll_s, origin_s):
    stream = generate_stream(30, [("a", "dog", onset_s, onset_s + duration_s)], origin_s=origin_s)
    (clip,), _ = record_clips(stream, pre_roll_s=pre_roll_s, origin_s=origin_s)
    start_s = max(0, onset_s - pre_roll_s)
    np.testing.assert_array_equal(clip.samples, create_ramp(start_s, min(onset_s + duration_s + 1, onset_s + 10, 30)))
    assert clip.onset_s == onset_s - start_s
    assert clip.start_s == origin_s + start_s


def test_first_batch_of_a_detection_names_its_clip():
    recorder = create_recorder()
    for result, batch in generate_stream(30, [("a", "dog", 10, 25)]):
        recorder.handle_result(result)
        finished = recorder.process_batch(batch)
        if batch.detections:
            break
    assert batch.clips == [ClipRecord("a", "7 dog", "pending")]
    assert not finished.recorded


def test_overlapping_detections_get_one_clip_each_and_other_labels_none():
    detections = [("a", "dog", 5, 200), ("b", "alarm", 6, 8), ("c", "crowd", 6, 9)]
    clips, _ = record_clips(generate_stream(210, detections), labels=("dog", "alarm"))
    assert sorted(clip.detection_uid for clip in clips) == ["a", "b"]


@given(hop_index=st.integers(0, 39))
def test_one_hop_of_speech_withholds_the_clip_only_within_its_padding_and_margin(hop_index):
    speech_start_s = hop_index * HOP_S
    clips, records = record_clips(generate_stream(20, [BARK], {speech_start_s: {"speech": 0.21}}))
    is_near_clip = 7 - 1 - HOP_S < speech_start_s < 13 + 1
    assert len(clips) == (not is_near_clip)
    assert (records.clips[-1] == ClipRecord("bark", None, "speech")) == is_near_clip


def test_clip_with_speech_in_its_pre_roll_is_never_named():
    _, records = record_clips(generate_stream(20, [BARK], {8: {"speech": 0.9}}))
    assert records.clips == [ClipRecord("bark", None, "speech")]


@pytest.mark.parametrize(
    ("confidences", "settings", "expected_count"),
    [
        ({"speech": 0.19}, {}, 1),
        ({"speech": 0.19}, {"speech_threshold": 0.1}, 0),
        ({"speech": 0.99}, {"allow_speech": True}, 1),
        ({"crowd": 0.4}, {}, 1),
        ({"crowd": 0.6}, {}, 0),
        ({"speech": 0.3, "dog": 0.99, "alarm": 0.99}, {}, 0),
    ],
)
def test_guard_thresholds(confidences, settings, expected_count):
    clips, _ = record_clips(generate_stream(20, [BARK], {11: confidences}), **settings)
    assert len(clips) == expected_count


def test_taught_label_does_not_mask_speech_in_a_softmax():
    update = {"outputs": ("dog", "Speech", "office"), "detection_outputs": (), "detectors": ()}
    decision = create_decision(0)
    decision.logits = np.array([0.0, 2.0, 20.0])
    for taught, expected in [((), False), (("office",), True)]:
        guard = SpeechGuard(CONFIG.model_copy(update=update | {"taught": taught}))
        guard.handle_decisions([decision])
        assert guard.has_speech(0, 1) == expected


def test_scene_only_label_gets_a_clip_of_its_segment_under_the_guard():
    segments = [Segment(0, 8, "dog", 0.9), Segment(8, 14, "unknown", 0.9), Segment(25, 30, "unknown", 0.9)]
    stream = generate_stream(30, confidences_by_time={27: {"speech": 0.9}}, segments=segments)
    (clip,), records = record_clips(stream, labels=("unknown",))
    np.testing.assert_array_equal(clip.samples, create_ramp(5, 14))
    assert [(event.kind, event.detail) for event in records.events] == [("clip withheld", "unknown: speech")]


def test_memory_use_does_not_grow_with_the_stream():
    duration_s = 1000
    tracemalloc.start()
    recorder = create_recorder()
    for result, batch in generate_stream(duration_s, [("a", "dog", 1, duration_s)]):
        recorder.handle_result(result)
        recorder.process_batch(batch)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < create_ramp(0, duration_s).nbytes / 4


def test_selection_includes_refinements_and_falls_back_to_scene_labels():
    settings = ClipSettings(labels=("Alarm", "dog", "unknown"))
    selection = select_clip_labels(settings, CONFIG, ["alarm", "smoke_alarm", "speech"])
    assert selection == ClipSelection(frozenset(["alarm", "smoke_alarm"]), frozenset(["dog", "unknown"]))


@pytest.mark.parametrize(
    ("label", "message"),
    [("speech", "allow_speech"), ("dogs", "mean 'dog'"), ("Helicopter", "not being detected")],
)
def test_label_that_can_give_no_clip_is_rejected(label, message):
    with pytest.raises(UserError, match=message):
        select_clip_labels(ClipSettings(labels=(label,)), CONFIG, LABELS)


@pytest.mark.parametrize("label", ["loudspeaker", "voice_alarm", "stalking", "children", "no speech"])
def test_model_without_a_speech_detector_needs_allow_speech(label):
    config = CONFIG.model_copy(update={"outputs": ("dog", label), "detection_outputs": (), "detectors": ()})
    with pytest.raises(UserError, match="no 'speech' output"):
        select_clip_labels(ClipSettings(labels=("dog",)), config, config.labels)
    assert select_clip_labels(ClipSettings(labels=("dog",), allow_speech=True), config, config.labels).detection_labels


def test_repeated_record_of_a_closed_detection_gets_no_second_clip():
    stream = list(generate_stream(30, [BARK]))
    stream[-1][1].detections = next(batch.detections for _, batch in reversed(stream) if batch.detections)
    clips, _ = record_clips(stream)
    assert len(clips) == 1
