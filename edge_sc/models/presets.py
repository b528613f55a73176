"""The architectures that `train --arch` names, each with the settings that it trains well with."""

from dataclasses import dataclass, replace

from edge_sc.dsp.frontend import EDGE_FRONT_END, MCLNN_FRONT_END, PASST_FRONT_END, FrontEnd
from edge_sc.engine.architectures import FritoSpec, MaskedLayerSpec, MclnnSpec
from edge_sc.errors import UserError


@dataclass(frozen=True)
class Preset:
    network: MclnnSpec | FritoSpec
    front_end: FrontEnd
    hop_frames: int  # between decisions
    example_frames: int  # in one training example
    batch_size: int
    learning_rate: float
    weight_decay: float
    epochs: int
    muon: bool  # for the hidden matrices; everything else gets AdamW
    augment: bool
    init: str | None = None


def _build_published_preset(pooled_frames: int, hop_frames: int, *layers: MaskedLayerSpec) -> Preset:
    network = MclnnSpec(
        layers=layers, pooled_frames=pooled_frames, dense=(100, 100), dense_dropout=0.5, output_dropout=0.1
    )
    return Preset(
        network,
        MCLNN_FRONT_END,
        hop_frames,
        example_frames=160,
        batch_size=16,
        learning_rate=1e-3,
        weight_decay=0.0,
        epochs=30,
        muon=True,
        augment=False,
    )


def _build_compact_spec(
    hidden: int, bandwidths: tuple[int, ...], strides: tuple[int, ...], pooled_frames: int, embedding_size: int
) -> MclnnSpec:
    """The first layer has five taps, and the others three."""
    layers = tuple(
        MaskedLayerSpec(
            hidden=hidden, order=1 if index else 2, bandwidth=bandwidth, overlap=bandwidth - 1, stride=stride
        )
        for index, (bandwidth, stride) in enumerate(zip(bandwidths, strides, strict=True))
    )
    return MclnnSpec(
        layers=layers,
        pooled_frames=pooled_frames,
        dense=(embedding_size,),
        dense_dropout=0.1,
        output_dropout=0.1,
        form="compact",
    )


_FIRST_LAYER = MaskedLayerSpec(hidden=300, order=15, bandwidth=20, overlap=-5, dropout=0.01)
_SECOND_LAYER = MaskedLayerSpec(hidden=200, order=15, bandwidth=5, overlap=3, dropout=0.5)
_LIGHT_SPEC = _build_compact_spec(384, (8, 33, 65, 129, 257), (2, 2, 2, 2, 1), 6, 384)
_WIDE_SPEC = _build_compact_spec(576, (8, 49, 97, 97, 193, 193, 385), (2, 2, 1, 2, 1, 2, 1), 4, 512)

_FRITO_TINY = Preset(
    FritoSpec(
        window_frames=256,
        width=192,
        heads=3,
        blocks=6,
        band_stride=16,
        frame_stride=16,
        r=3,
        gain_blind=True,
        dropped_columns=6,
        detection_hidden_size=384,  # the embedding is too narrow for a linear head with hundreds of outputs
    ),
    EDGE_FRONT_END,
    hop_frames=32,
    example_frames=256,
    batch_size=64,
    learning_rate=1e-3,
    weight_decay=0.05,
    epochs=40,
    muon=True,
    augment=True,
    init="timm/deit_tiny_patch16_224.fb_in1k",
)
_FRITO_BASE = Preset(
    FritoSpec(window_frames=1000, width=768, heads=12, blocks=12, band_stride=10, frame_stride=10, r=6),
    PASST_FRONT_END,
    hop_frames=250,
    example_frames=1000,
    batch_size=16,
    learning_rate=3e-5,
    weight_decay=1e-4,
    epochs=10,
    muon=False,
    augment=True,
    init="timm/deit_base_patch16_224.fb_in1k",
)

PRESETS = {
    "mclnn-shallow": _build_published_preset(51, 17, _FIRST_LAYER),
    "mclnn-shallow-esc50": _build_published_preset(41, 20, _FIRST_LAYER.model_copy(update={"order": 14})),
    "mclnn-deep": _build_published_preset(41, 20, _FIRST_LAYER, _SECOND_LAYER),
    "clnn-shallow": _build_published_preset(51, 17, _FIRST_LAYER.model_copy(update={"bandwidth": None})),
    "mclnn-light": replace(_FRITO_TINY, network=_LIGHT_SPEC, learning_rate=3e-3, init=None),
    "mclnn-wide": replace(_FRITO_TINY, network=_WIDE_SPEC, learning_rate=3e-3, init=None),
    "frito-tiny": _FRITO_TINY,
    "frito-base": _FRITO_BASE,
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise UserError(f"there is no architecture {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]
