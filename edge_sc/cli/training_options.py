"""Options that `train` and `evaluate --cross-validate` share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from edge_sc.models.presets import Preset

ARCHITECTURE_HELP = (
    "mclnn-light, mclnn-wide, mclnn-shallow, mclnn-shallow-esc50, mclnn-deep, clnn-shallow, frito-tiny or frito-base."
)
EpochsOption = Annotated[int | None, Option(min=1, show_default="the architecture's")]
SeedOption = Annotated[int, Option(min=0, max=2**32)]
DeviceOption = Annotated[str, Option(help="A torch device, such as cuda.")]


def build_preset(architecture: str, **overrides: Any) -> "Preset":
    """An override of None keeps the architecture's value."""
    from edge_sc.models.presets import find_preset

    changes = {name: value for name, value in overrides.items() if value is not None}
    return replace(find_preset(architecture), **changes)
