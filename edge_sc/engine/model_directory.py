"""Opens, creates and copies model directories, and names their files."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from edge_sc.engine.architectures import NetworkSpec
from edge_sc.engine.config import ModelConfig
from edge_sc.engine.hub import resolve_path
from edge_sc.engine.migrations import SUPPORTED_VERSIONS, migrate_config
from edge_sc.engine.options import Precision
from edge_sc.errors import UserError
from edge_sc.formats.atomic_write import write_directory_atomically, write_text_atomically

SHIPPED_DIRECTORY = Path(__file__).parent.parent / "shipped"
SHIPPED_NAMES = ("default", "light")
CONFIG_NAME = "config.json"
_DATA_FILE_PATTERNS = ("*.onnx", "*.safetensors")


def format_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    key = ".".join(map(str, first_error["loc"]))
    message = first_error["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


@dataclass(frozen=True)
class ModelDirectory:
    path: Path
    config: ModelConfig

    @property
    def has_int8(self) -> bool:
        return any(self.get_graph_path(spec, Precision.INT8).exists() for spec in self.config.networks)

    def get_graph_path(self, spec: NetworkSpec, precision: str = Precision.FP32) -> Path:
        suffix = ".onnx" if precision == Precision.FP32 else f".{precision}.onnx"
        return self.path / f"{spec.kind}{suffix}"

    def get_stored_precision(self, spec: NetworkSpec, precision: str) -> Precision:
        """The precision of the graph file that is run for `precision`. Not every network has an INT8 graph."""
        if precision == Precision.INT8 and self.get_graph_path(spec, Precision.INT8).exists():
            return Precision.INT8
        return Precision.FP32

    def get_weights_path(self, spec: NetworkSpec) -> Path:
        return self.path / f"{spec.kind}.safetensors"

    def get_reference_path(self, spec: NetworkSpec) -> Path:
        return self.path / f"{spec.kind}.reference.safetensors"

    def write_config(self) -> None:
        write_text_atomically(self.path / CONFIG_NAME, self.config.model_dump_json(indent=2) + "\n")


def _locate_model(model: str | Path) -> Path:
    if model in SHIPPED_NAMES:
        return SHIPPED_DIRECTORY / model
    try:
        return resolve_path(model, (CONFIG_NAME, *_DATA_FILE_PATTERNS))
    except UserError as error:
        raise UserError(f"there is no model {error} (the shipped models are `default` and `light`)") from error


def open_model(model: str | Path) -> ModelDirectory:
    """`model` is the name of a shipped model, a directory or a hub id. Older formats are migrated in memory."""
    path = _locate_model(model)
    config_path = path / CONFIG_NAME
    try:
        raw_config = json.loads(config_path.read_bytes()) if config_path.is_file() else None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{config_path} is not valid JSON: {error}") from error
    if not isinstance(raw_config, dict) or "format_version" not in raw_config:
        raise UserError(f"{model} is not an edge-sc model directory; `edge-sc import` converts other models")
    if raw_config["format_version"] not in SUPPORTED_VERSIONS:
        raise UserError(f"{model} has model format {raw_config['format_version']!r}; upgrade edge-sc to open it")
    try:
        return ModelDirectory(path, ModelConfig.model_validate(migrate_config(raw_config)))
    except ValidationError as error:
        raise UserError(f"{config_path}: {format_validation_error(error)}") from error


def check_unused(output_directory: Path) -> None:
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise UserError(f"{output_directory} already exists and is not empty; choose another --out")


@contextmanager
def create_model(output_directory: Path, config: ModelConfig) -> Iterator[ModelDirectory]:
    """Yields a temporary model directory, which is renamed to `output_directory` if the block raises no exception."""
    check_unused(output_directory)
    try:
        config = ModelConfig.model_validate(config.model_dump())  # `model_copy` skips validation
    except ValidationError as error:
        raise UserError(f"cannot write {output_directory}: {format_validation_error(error)}") from error
    with write_directory_atomically(output_directory) as temporary_directory:
        directory = ModelDirectory(temporary_directory, config)
        directory.write_config()
        yield directory


@contextmanager
def copy_model(source: ModelDirectory, output_directory: Path, **config_changes: object) -> Iterator[ModelDirectory]:
    """Like `create_model`, but the yielded directory starts with the files of `source`."""
    with create_model(output_directory, source.config.model_copy(update=config_changes)) as copy:
        for pattern in _DATA_FILE_PATTERNS:
            for path in source.path.glob(pattern):
                shutil.copyfile(path, copy.path / path.name)
        yield copy
