"""The engine cache. An engine is specific to its graph, GPU, TensorRT version, precision and plugin code."""

import hashlib
import logging
import signal
import subprocess
import sys
from enum import Enum, auto
from pathlib import Path

import platformdirs

from edge_sc.engine.architectures import NetworkSpec
from edge_sc.engine.gpu.engine_kind import EngineKind
from edge_sc.engine.model_directory import ModelDirectory
from edge_sc.engine.options import MAX_BATCH_SIZE
from edge_sc.errors import GpuError
from edge_sc.formats.atomic_write import write_text_atomically

_DIGEST_LENGTH = 16
_SUFFIXES = (".engine", ".failed")

logger = logging.getLogger(__name__)


class BuildPolicy(Enum):
    """What to do when an engine is not in the cache."""

    NEVER = auto()
    IF_MISSING = auto()  # unless its last build failed, since a failing build also takes minutes
    RETRY_FAILED = auto()


def _compute_digest(*parts: object) -> str:
    """A `Path` contributes its contents."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.read_bytes() if isinstance(part, Path) else repr(part).encode())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("edge-sc", appauthor=False) / "engines"


def get_variant_name(directory: ModelDirectory, precision: str, kind: EngineKind) -> str:
    return f"{precision}-{kind}-{_compute_digest(str(directory.path.resolve()))}"


class CachedEngine:
    def __init__(
        self, directory: ModelDirectory, spec: NetworkSpec, precision: str, kind: EngineKind, platform: str
    ) -> None:
        """`platform` names the GPU and the TensorRT version."""
        self._description = f"{spec.kind} engine of {directory.config.name} ({precision}, {kind})"
        # The cache keeps one engine per prefix, so stale engines do not accumulate.
        self._prefix = f"{spec.kind}-{get_variant_name(directory, precision, kind)}"
        graph_path = directory.get_graph_path(spec, directory.get_stored_precision(spec, precision))
        package_directory = Path(__file__).parent
        source_paths = sorted([*package_directory.glob("*.py"), *package_directory.glob("ptx/*")])
        digest = _compute_digest(graph_path, directory.config.hop_frames, platform, MAX_BATCH_SIZE, *source_paths)
        self.path = get_cache_directory() / f"{self._prefix}-{digest}.engine"
        self._failure_path = self.path.with_suffix(".failed")
        timing_cache_path = get_cache_directory() / f"timings-{_compute_digest(platform)}.cache"
        network_index = directory.config.networks.index(spec)
        self._build_arguments = [directory.path, network_index, precision, kind, self.path, timing_cache_path]

    def check_buildable(self, build_policy: BuildPolicy) -> None:
        if build_policy == BuildPolicy.NEVER:
            raise GpuError(f"the {self._description} is missing or out of date; run `edge-sc compile`")
        if build_policy == BuildPolicy.IF_MISSING and self._failure_path.exists():
            cause = self._failure_path.read_text("utf-8")
            raise GpuError(f"{cause} (in an earlier build; `edge-sc compile` retries)")

    def _delete_versions(self) -> None:
        """Deletes only files whose whole name this class generates."""
        digest_pattern = "[0-9a-f]" * _DIGEST_LENGTH
        for suffix in _SUFFIXES:
            for path in self.path.parent.glob(f"{self._prefix}-{digest_pattern}{suffix}"):
                path.unlink(missing_ok=True)

    def build(self) -> None:
        """Replaces every cached version of this engine."""
        logger.info("Building the %s. This happens once, and can take minutes.", self._description)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._delete_versions()
        command = [sys.executable, "-m", "edge_sc.engine.gpu.build", *map(str, self._build_arguments)]
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if self.path.exists():
            return
        if process.returncode == -signal.SIGKILL:  # not recorded: more memory may be free next time
            raise GpuError(f"the build of the {self._description} was killed; stop other programs or add swap")
        if process.returncode == 1:
            cause = process.stderr.strip().rpartition("\n")[2]
        else:
            cause = f"the builder crashed with status {process.returncode}"
        write_text_atomically(self._failure_path, cause)
        raise GpuError(cause)
