"""The settings of a training run that do not depend on the architecture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_sc.models.presets import Preset


@dataclass(frozen=True)
class TrainingOptions:
    seed: int = 0
    device: str = "cpu"
    variants: int = 10  # crops of each clip that a teacher judges, on average; more epochs than this reuse them
    teachers: tuple[str, ...] = ()
    unlabelled: Path | None = None
    microphones: Path | None = None
    cache: Path | None = None  # keeps the decoded audio, so that other runs can share it
    time_limit_s: float | None = None  # shortens the schedule so that the run ends by then
    use_compiler: bool = False  # torch.compile

    def describe_run(self, presets: Sequence[Preset]) -> str:
        """Text that differs between runs whose checkpoints or folds must not be shared."""
        return ascii((list(presets), replace(self, device="", cache=None, time_limit_s=None, use_compiler=False)))
