"""The kinds of TensorRT engine. Does not import TensorRT."""

from importlib.util import find_spec

from edge_sc.engine.options import StringEnum


class EngineKind(StringEnum):
    """The values are those of `Model.backend`, which the log stores."""

    PLUGINS = "tensorrt-plugins"
    PLUGIN_FREE = "tensorrt"
    RTX = "tensorrt-rtx"  # TensorRT-RTX, a separate library without plugins

    @property
    def module_name(self) -> str:
        return "tensorrt_rtx" if self == EngineKind.RTX else "tensorrt"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module_name) is not None


def get_default_kinds() -> list[EngineKind]:
    """The kinds of one library, in order of preference: TensorRT's, unless only TensorRT-RTX is installed."""
    if EngineKind.RTX.is_installed and not EngineKind.PLUGIN_FREE.is_installed:
        return [EngineKind.RTX]
    return [EngineKind.PLUGINS, EngineKind.PLUGIN_FREE]
