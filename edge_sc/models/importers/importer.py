"""Converts a model that was trained elsewhere to a model directory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edge_sc.dsp.frontend import PASST_FRONT_END, FrontEnd
from edge_sc.engine.architectures import NetworkSpec, TaggerSpec
from edge_sc.engine.config import ConfidenceCalibration, DataCredit, ModelConfig
from edge_sc.engine.hub import resolve_path
from edge_sc.engine.model_directory import check_unused, format_validation_error
from edge_sc.engine.options import Activation
from edge_sc.errors import UserError
from edge_sc.labels import BACKGROUND_LABELS, GAP
from edge_sc.models.importers import audioset
from edge_sc.models.importers.options import ImportOptions

_AUDIOSET_CLASS_COUNTS = (521, 527)
_DEFAULT_TAGGER_WINDOW_S = 4.0
_DEFAULT_HOPS_PER_WINDOW = 4
_DEFAULT_UNKNOWN_BELOW = 0.05  # until `calibrate confidence` fits a threshold
_HUB_FILE_PATTERNS = ("config.json", "preprocessor_config.json", "model.safetensors")


def _build_config(
    source: str, front_end: FrontEnd, spec: NetworkSpec, class_count: int, options: ImportOptions
) -> ModelConfig:
    if options.labels is None:
        raise UserError(f"{source} does not name its {class_count} classes; list them with --labels FILE")
    if len(options.labels) != class_count:
        raise UserError(f"{source} has {class_count} classes, but {len(options.labels)} labels were given")
    # A class that shares its name with a reserved label does not share its meaning.
    class_names = [f"{name} (class)" if name in (*BACKGROUND_LABELS, GAP) else name for name in options.labels]
    default_scores = Activation.SIGMOID if class_count in _AUDIOSET_CLASS_COUNTS else Activation.SOFTMAX
    hop_frames = spec.window_frames // _DEFAULT_HOPS_PER_WINDOW
    if options.hop_s:
        hop_frames = round(options.hop_s * front_end.frames_per_s)
    fields: dict[str, Any] = {"outputs": class_names, "scores": str(options.scores or default_scores)}
    scene_groups = options.scene_groups
    vocabulary_groups = audioset.create_scene_groups(class_names) if fields["scores"] == Activation.SIGMOID else ()
    if vocabulary_groups and not scene_groups:
        fields["detector_defaults"] = audioset.DETECTOR_DEFAULTS
        if not options.keep_classes:
            scene_groups = vocabulary_groups
            fields["detectors"] = audioset.create_detectors(class_names)
    if scene_groups:
        fields["outputs"] = [group.label for group in scene_groups]
        fields["detection_outputs"] = class_names
    try:
        return ModelConfig(
            name=Path(source).stem,
            front_end=front_end,
            hop_frames=hop_frames,
            networks=(spec,),
            calibration=ConfidenceCalibration(unknown_below=_DEFAULT_UNKNOWN_BELOW),
            training_data=(DataCredit(name=f"that of {Path(source).name}"),),
            scene_groups=scene_groups,
            **fields,
        )
    except ValidationError as error:
        raise UserError(f"cannot import {source}: {format_validation_error(error)}") from error


def _import_onnx(source: str, path: Path, output_directory: Path, options: ImportOptions) -> None:
    from edge_sc.models.importers.onnx_tagger import OnnxTagger

    front_end = options.front_end or PASST_FRONT_END
    tagger = OnnxTagger(path, front_end.bands)
    requested_frames = max(1, round((options.window_s or _DEFAULT_TAGGER_WINDOW_S) * front_end.frames_per_s))
    spec = TaggerSpec(window_frames=tagger.fixed_frames or requested_frames)
    options = replace(options, scores=tagger.scores or options.scores)
    tagger.save_model(output_directory, _build_config(source, front_end, spec, tagger.class_count, options))


def _import_checkpoint(source: str, path: Path, output_directory: Path, options: ImportOptions) -> None:
    from edge_sc.models.export import save_model
    from edge_sc.models.importers.ast import load_ast
    from edge_sc.models.importers.passt import load_passt

    checkpoint = load_ast(path, options.front_end) if path.is_dir() else load_passt(path, options)
    options = replace(options, labels=options.labels or checkpoint.labels, scores=options.scores or checkpoint.scores)
    network = checkpoint.network
    config = _build_config(source, checkpoint.front_end, network.spec, network.output.out_features, options)
    save_model(output_directory, config, [network])


def import_model(source: str, output_directory: Path, options: ImportOptions) -> None:
    """`source` is an ONNX tagger, a PaSST or FRITO checkpoint, or the directory or hub id of an AST."""
    check_unused(output_directory)
    path = resolve_path(source, _HUB_FILE_PATTERNS)
    if path.suffix.lower() == ".onnx":
        _import_onnx(source, path, output_directory, options)
    else:
        _import_checkpoint(source, path, output_directory, options)
