"""Network architectures, as stored in `config.json`. The field names are part of the model format."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

DELTA_TAPS = 9


class FrozenConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def define_optional_field(default: Any, **constraints: Any) -> Any:
    """A field that is not serialised at its default, so adding it to the format changes no model's fingerprint."""
    return Field(default=default, exclude_if=lambda value: value == default, **constraints)


class MaskedLayerSpec(FrozenConfig):
    hidden: PositiveInt
    order: PositiveInt
    bandwidth: PositiveInt | None  # None: an unmasked conditional layer
    overlap: int = 0
    stride: PositiveInt = 1
    dropout: float = 0.0  # applied to the layer's input

    @property
    def taps(self) -> int:
        return 2 * self.order + 1


class MclnnSpec(FrozenConfig):
    kind: Literal["mclnn"] = "mclnn"
    layers: tuple[MaskedLayerSpec, ...] = Field(min_length=1)
    pooled_frames: PositiveInt  # K: the paper's "extra frames" plus one
    dense: tuple[PositiveInt, ...]
    dense_dropout: float
    output_dropout: float
    # "published" appends deltas and standardises. "compact" sorts units by frequency, uses batch norm, ReLU,
    # residual connections and gain-invariant units in the first layer, and concatenates max and mean pooling.
    form: Literal["published", "compact"] = "published"
    detection_hidden_size: PositiveInt | None = define_optional_field(None)  # None: a linear detection head

    @property
    def stride(self) -> int:
        return math.prod(layer.stride for layer in self.layers)

    @property
    def segment_frames(self) -> int:
        """q: the receptive field of one output, in frames at the input of the first masked layer."""
        frame_count = self.pooled_frames
        for layer in reversed(self.layers):
            frame_count = (frame_count - 1) * layer.stride + layer.taps
        return frame_count

    @property
    def window_frames(self) -> int:
        return self.segment_frames + (DELTA_TAPS - 1 if self.form == "published" else 0)


class FritoSpec(FrozenConfig):
    kind: Literal["frito"] = "frito"
    window_frames: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    blocks: PositiveInt
    patch_size: PositiveInt = 16
    band_stride: PositiveInt
    frame_stride: PositiveInt
    global_tokens: PositiveInt = 2
    r: PositiveInt | None  # rows per cluster; None: full attention
    v: PositiveInt = 1
    norm_eps: float = 1e-6
    head_norm_eps: float = 1e-5
    gain_blind: bool = False  # gain invariance: subtract the level of each window's loudest frame
    joint_positions: bool = False  # one position embedding per patch, as in AST, not per row and per column
    dropped_columns: NonNegativeInt = 0  # patchout, in training only
    dropped_rows: NonNegativeInt = 0
    detection_hidden_size: PositiveInt | None = define_optional_field(None)  # None: a linear detection head

    def compute_grid_shape(self, bands: int) -> tuple[int, int]:
        """The row count and the column count of the patch grid."""
        row_count = (bands - self.patch_size) // self.band_stride + 1
        column_count = (self.window_frames - self.patch_size) // self.frame_stride + 1
        return row_count, column_count


class TaggerSpec(FrozenConfig):
    """An imported ONNX graph."""

    kind: Literal["tagger"] = "tagger"
    window_frames: PositiveInt


NetworkSpec = Annotated[MclnnSpec | FritoSpec | TaggerSpec, Field(discriminator="kind")]
