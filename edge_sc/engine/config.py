"""The schema of `config.json`. The field names are part of the model format.

Every network has one `logits` tensor, whose last axis is [`outputs` | `detection_outputs`].
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from edge_sc.dsp.frontend import FrontEnd
from edge_sc.engine.architectures import FrozenConfig, MclnnSpec, NetworkSpec, define_optional_field
from edge_sc.labels import BACKGROUND_LABELS, GAP

FORMAT_VERSION = 2
MAX_LABELS = 20_000


class ConfidenceCalibration(FrozenConfig):
    """Platt scaling of the scene track: confidence = sigmoid(confidence_slope * logit(top score) + confidence_bias)."""

    confidence_slope: PositiveFloat = 1.0
    confidence_bias: float = 0.0
    unknown_below: float = Field(default=0.0, ge=0, le=1)  # a prediction with a lower confidence is `unknown`


class DataCredit(FrozenConfig):
    name: str
    credit: str = ""
    licence: str = ""


class DetectorDefaults(FrozenConfig):
    """The calibration and threshold of every output that has no entry in `detectors`."""

    slope: PositiveFloat = define_optional_field(1.0)
    bias: float = define_optional_field(0.0)
    threshold: float = Field(default=0.5, gt=0, lt=1)


class DetectorSpec(FrozenConfig):
    """One detectable label: confidence = sigmoid(slope * max(logits of `outputs`) + bias)."""

    label: str = Field(min_length=1)
    # Indices into `detection_outputs`, or names: of a detection output, else of a scene label. Empty: `label` itself.
    outputs: tuple[NonNegativeInt | str, ...] = define_optional_field(())
    slope: PositiveFloat = define_optional_field(1.0)
    bias: float = define_optional_field(0.0)
    threshold: float = Field(default=0.5, gt=0, lt=1)  # on the calibrated confidence
    enabled: bool = True  # whether it is in the default set
    measured: bool = False  # True: fitted and scored on labelled audio. False: only inherited from the teacher
    refines: str | None = define_optional_field(None)  # the more general label: `smoke_alarm` refines `alarm`
    merge_gap_s: NonNegativeFloat | None = define_optional_field(None)  # None: the pipeline's default
    min_duration_s: NonNegativeFloat | None = define_optional_field(None)  # None: the pipeline's default


class SceneGroup(FrozenConfig):
    """A scene output of a tagger, which has no scene head: its logit is the maximum of some detection outputs."""

    label: str
    outputs: tuple[str, ...] = Field(min_length=1)


def _check_unique(field_name: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{field_name} has the label {name!r} twice")


class ModelConfig(FrozenConfig):
    format_version: Literal[2] = 2
    name: str
    outputs: tuple[str, ...] = Field(min_length=1, max_length=MAX_LABELS)  # scene labels, then any background labels
    scores: Literal["softmax", "sigmoid"] = "softmax"  # the activation of `outputs`; detection outputs are sigmoid
    front_end: FrontEnd
    hop_frames: PositiveInt
    # One network, or a cascade: an MCLNN that runs at every hop, then the second stage.
    networks: tuple[NetworkSpec, ...] = Field(min_length=1, max_length=2)
    precision: Literal["fp32", "int8"] = "fp32"  # the CPU back end's default
    calibration: ConfidenceCalibration = ConfidenceCalibration()
    taught: tuple[str, ...] = ()  # outputs that `teach --keep` added or corrected
    training_data: tuple[DataCredit, ...] = ()
    detection_outputs: tuple[str, ...] = define_optional_field((), max_length=MAX_LABELS)
    detectors: tuple[DetectorSpec, ...] = define_optional_field((), max_length=MAX_LABELS)
    detector_defaults: DetectorDefaults = define_optional_field(DetectorDefaults())
    # On the speech detector's confidence. None: the speech guard's default.
    speech_guard_threshold: float | None = define_optional_field(None, gt=0, lt=1)
    # Set where the weights produce only `detection_outputs`. The ONNX graphs include the grouping.
    scene_groups: tuple[SceneGroup, ...] = define_optional_field(())

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for label in self.outputs if label not in BACKGROUND_LABELS)

    @property
    def hop_s(self) -> float:
        return self.hop_frames / self.front_end.frames_per_s

    @property
    def logit_count(self) -> int:
        return len(self.outputs) + len(self.detection_outputs)

    @property
    def scene_slice(self) -> slice:
        """`logits[..., scene_slice]` has one column for each of `outputs`."""
        return slice(0, len(self.outputs))

    @property
    def detection_slice(self) -> slice:
        """`logits[..., detection_slice]` has one column for each of `detection_outputs`."""
        return slice(len(self.outputs), self.logit_count)

    @property
    def lookahead_frames(self) -> int:
        """The frames of the first network's window that follow the hop on which it is centred."""
        return (self.networks[0].window_frames - self.hop_frames + 1) // 2

    def get_window_end(self, hop_index: int) -> int:
        """The index after the last frame that a stream reads to score a hop."""
        return (hop_index + 1) * self.hop_frames + self.lookahead_frames

    @model_validator(mode="after")
    def _check_outputs(self) -> "ModelConfig":
        _check_unique("outputs", self.outputs)
        _check_unique("detection_outputs", self.detection_outputs)
        labels = self.labels
        if GAP in self.outputs or not labels or self.outputs[: len(labels)] != labels:
            raise ValueError(f"outputs must be labels other than {GAP!r}, then any of {BACKGROUND_LABELS}")
        detector_labels = [detector.label for detector in self.detectors]
        reserved_labels = {GAP, *BACKGROUND_LABELS}.intersection([*self.detection_outputs, *detector_labels])
        if reserved_labels:
            raise ValueError(f"{min(reserved_labels)!r} is reserved and cannot be a detection label")
        _check_unique("scene_groups", (group.label for group in self.scene_groups))
        detection_outputs = set(self.detection_outputs)
        for group in self.scene_groups:
            for name in group.outputs:
                if name not in detection_outputs:
                    raise ValueError(f"scene group {group.label!r} uses {name!r}, which is not in detection_outputs")
        return self

    @model_validator(mode="after")
    def _check_networks(self) -> "ModelConfig":
        is_streaming = [isinstance(network, MclnnSpec) for network in self.networks]
        if len(is_streaming) == 2 and is_streaming != [True, False]:
            raise ValueError("of two networks the first, and only the first, must be an MCLNN")
        first = self.networks[0]
        if self.hop_frames > first.window_frames:
            raise ValueError(f"hop_frames ({self.hop_frames}) exceeds window_frames ({first.window_frames})")
        if isinstance(first, MclnnSpec) and self.hop_frames % first.stride:
            raise ValueError(f"hop_frames ({self.hop_frames}) must be a multiple of the total stride ({first.stride})")
        return self

    @model_validator(mode="after")
    def _check_detectors(self) -> "ModelConfig":
        _check_unique("detectors", (detector.label for detector in self.detectors))
        output_names = {*self.detection_outputs, *self.labels}
        parents = {detector.label: detector.refines for detector in self.detectors}
        for detector in self.detectors:
            for output in detector.outputs or (detector.label,):
                exists = output in output_names if isinstance(output, str) else output < len(self.detection_outputs)
                if not exists:
                    raise ValueError(f"detector {detector.label!r} uses the output {output!r}, which does not exist")
            parent = detector.refines
            if parent is not None and parent not in parents and parent not in output_names:
                raise ValueError(f"detector {detector.label!r} refines {parent!r}, which is not a detectable label")
        _check_acyclic(parents)
        return self


def _check_acyclic(parents: dict[str, str | None]) -> None:
    checked_labels: set[str] = set()
    for start_label in parents:
        visited_labels: set[str] = set()
        label: str | None = start_label
        while label is not None and label not in checked_labels:
            if label in visited_labels:
                raise ValueError(f"detector {label!r} refines itself, directly or through other detectors")
            visited_labels.add(label)
            label = parents.get(label)
        checked_labels |= visited_labels
