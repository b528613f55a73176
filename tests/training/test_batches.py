from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
import torch

from edge_sc.dsp.frontend import EDGE_FRONT_END, MCLNN_FRONT_END, PASST_FRONT_END, LogMel
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from edge_sc.engine.vocabulary import LABEL_CLASSES
from edge_sc.evaluation.clip import Clip
from edge_sc.evaluation.datasets import load_clips
from edge_sc.training.corpus import Corpus
from edge_sc.training.examples import ExampleGenerator
from edge_sc.training.label_space import LabelSpace
from edge_sc.training.log_mel import BatchLogMel
from edge_sc.training.mixing import Mixer
from edge_sc.training.recording_chain import RecordingChain
from edge_sc.training.targets import Targets, mix_targets
from edge_sc.training.teachers import TaggerTeacher, open_teacher
from recipes.prepare import import_teacher
from tests.support.helpers import RATE

CPU = torch.device("cpu")
CROP_SIZE = 4 * RATE
LABELS = ("hiss", "hum", "whistle")
SPACE = LabelSpace(LABELS, LABELS)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_generator(clips, cache_directory, spans=((0.0, 1.0),), group_size=120):
    corpus = Corpus(clips, RATE, cache_directory, CPU)
    is_training = torch.ones(len(clips), dtype=torch.bool)
    return ExampleGenerator(corpus, is_training, SPACE, CROP_SIZE, spans, [], {}, True, group_size)


@pytest.mark.parametrize("front_end", [EDGE_FRONT_END, MCLNN_FRONT_END, PASST_FRONT_END])
def test_batch_log_mel_matches_the_front_end(front_end):
    samples = 0.1 * np.random.default_rng(0).standard_normal(100 * front_end.hop_size, np.float32)
    actual = BatchLogMel(front_end, front_end.rate_hz)(torch.from_numpy(samples)[None])[0].numpy()
    errors = np.abs(actual[2:98] - LogMel(front_end)(samples)[2:98]) / front_end.scale
    # Pre-emphasis as a gain for each bin is not exact in the lowest bands.
    assert errors[:, 16:].mean() < (0.03 if front_end.preemphasis else 1e-4)


def test_crops_stay_inside_their_excerpt(tmp_path):
    samples = np.repeat([0.5, 0.25, 0.5], 2 * RATE) * (-1) ** np.arange(6 * RATE)
    soundfile.write(tmp_path / "steps.wav", samples, RATE, "FLOAT")
    whole = Clip(tmp_path / "steps.wav", "a")
    corpus = Corpus([whole, replace(whole, start_s=2.0, end_s=4.0), whole], RATE, tmp_path, CPU)
    crops, bounds = corpus.sample_crops(torch.ones(50, dtype=torch.long), CROP_SIZE)
    np.testing.assert_allclose(crops[crops != 0].abs() * corpus.peaks[1], 0.25, atol=0.01)
    inside_fractions = bounds.clamp(0, 1).diff(dim=1)[:, 0]
    torch.testing.assert_close((crops != 0).float().mean(dim=1), inside_fractions)


def test_rare_labels_are_oversampled_and_levels_vary_widely(dataset, tmp_path):
    clips = [clip for clip in load_clips(dataset) if clip.label != "hum" or clip.path.stem == "hum0"]
    examples = create_generator(clips, tmp_path).generate_examples(1)
    assert (examples.scenes == LABELS.index("hum")).float().mean() > 0.2  # of 1 clip in 13
    mixer = Mixer(SPACE, BatchLogMel(EDGE_FRONT_END, RATE), RecordingChain(RATE, CROP_SIZE, 32, None, CPU))
    batch = next(mixer.mix_batches(examples, 64))
    peaks_db = batch.frames.amax(dim=(1, 2)) / EDGE_FRONT_END.scale * 10 / np.log(10)
    assert peaks_db.max() - peaks_db.min() > 45
    label_counts = (batch.targets.presence[:, 0] > 0.9).sum(dim=1)
    assert label_counts[~batch.is_mixed[:, 0]].unique().tolist() == [1]
    assert label_counts[batch.is_mixed[:, 0]].max() > 1


def test_short_event_is_present_only_in_its_windows(tmp_path):
    burst = np.random.default_rng(0).standard_normal(RATE // 4) * 0.1
    soundfile.write(tmp_path / "burst.wav", burst, RATE)
    spans = ((0.0, 1.0), (0.0, 0.4), (0.6, 1.0))
    examples = create_generator([Clip(tmp_path / "burst.wav", "hiss")], tmp_path, spans).generate_examples(1)
    is_late = (examples.bounds[:, 0] > 0.7) & (examples.bounds[:, 1] < 0.9)
    presence = examples.targets.presence[is_late, :, LABELS.index("hiss")]
    assert len(presence) > 5
    assert presence[:, 1].max() < 0.05  # the reverberation that wraps round
    assert presence[:, 2].min() > 0.99


@pytest.mark.parametrize(("gain_db", "expected_presence"), [(-19, 1), (-60, 0)])
def test_masked_sound_keeps_its_presence_but_not_the_scene(gain_db, expected_presence):
    def build_targets(index):
        one_hot = torch.eye(2)[index][None, None]
        return Targets(one_hot, one_hot, one_hot, one_hot, torch.ones(1, 1, 1))

    mixed = mix_targets(build_targets(0), build_targets(1), torch.tensor([[10 ** (gain_db / 20)]]))
    assert mixed.presence[0, 0].tolist() == [1, expected_presence]
    assert mixed.scene[0, 0, 0] > 0.95


def test_converted_tagger_matches_onnx_runtime(shared, demo, tmp_path):
    directory = open_model(import_teacher(shared / "data", tmp_path))
    teacher = open_teacher(directory, RATE, [(0.0, 1.0)], CPU, use_compiler=False)
    assert isinstance(teacher, TaggerTeacher)
    samples = demo[9 * RATE : 13 * RATE]
    logits, embeddings = teacher.judge_crops(torch.from_numpy(samples)[None])
    expected_logits, expected_embedding = Model(directory).embed_clip(soxr.resample(samples, RATE, 32_000))
    best_class = directory.config.detection_outputs[logits[0, 0].argmax()]
    assert best_class in LABEL_CLASSES[directory.config.outputs[expected_logits.argmax()]]
    assert np.corrcoef(embeddings[0, 0], expected_embedding)[0, 1] > 0.98
    assert {name for names in LABEL_CLASSES.values() for name in names} <= set(directory.config.detection_outputs)
