import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge_sc.engine.architectures import FritoSpec
from edge_sc.errors import UserError
from edge_sc.models.attention import dense_attention, masked_attention, sparse_attention
from edge_sc.models.frito import Block, Frito
from edge_sc.models.importers.deit import load_deit
from edge_sc.models.presets import PRESETS


def build_small_frito(rows=6, columns=5, **changes):
    torch.manual_seed(0)
    settings = {"width": 16, "heads": 2, "blocks": 3, "patch_size": 4, "band_stride": 4, "frame_stride": 4, "r": 2}
    network = Frito(FritoSpec(window_frames=4 * columns, **settings | changes), 4 * rows, 5)
    for block in network.blocks:
        block.qkv.weight.data.normal_(0, 0.4)
        block.proj.weight.data.normal_(0, 0.4)
    return network.eval(), torch.randn(2, 4 * columns, 4 * rows)


@given(st.integers(1, 12), st.integers(1, 5), st.integers(1, 7), st.integers(1, 8), st.integers(1, 3), st.booleans())
@torch.no_grad()
def test_the_sparse_form_equals_the_masked_form(rows, columns, r, v, global_tokens, patchout):
    network, frames = build_small_frito(
        rows, columns, r=r, v=v, global_tokens=global_tokens, dropped_rows=3, dropped_columns=2
    )
    results = []
    for attention in (masked_attention, sparse_attention):
        torch.manual_seed(1)
        results.append(network.train(patchout)(frames, attention)[0])
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)


def test_the_mask_changes_the_result_with_and_without_gradients():
    network, frames = build_small_frito()
    masked = network(frames, masked_attention)[0]
    with torch.no_grad():
        torch.testing.assert_close(network(frames, masked_attention)[0], masked)
        assert (network(frames, dense_attention)[0] - masked).abs().max() > 1e-3


def test_computing_only_global_tokens_in_the_last_block_preserves_the_logits(monkeypatch):
    network, frames = build_small_frito()
    expected = network(frames)[0]
    forward = Block.forward
    monkeypatch.setattr(
        Block,
        "forward",
        lambda self, x, grid, attention, globals_only: forward(self, x, grid, attention, False)[
            :, : 2 if globals_only else None
        ],
    )
    torch.testing.assert_close(network(frames)[0], expected)


def test_patchout_drops_tokens_only_in_training():
    network, frames = build_small_frito(dropped_rows=1, dropped_columns=2)
    tokens = []
    network.blocks[0].register_forward_pre_hook(lambda _, inputs: tokens.append(inputs[0].shape[1]))
    network.train()(frames)
    network.eval()(frames)
    assert tokens == [2 + 5 * 3, 2 + 6 * 5]


def test_a_gain_invariant_network_ignores_gain():
    network, frames = build_small_frito(gain_blind=True)
    torch.testing.assert_close(network(frames - 2)[0], network(frames)[0])


def test_base_has_the_papers_grid_and_size():
    preset = PRESETS["frito-base"]
    with torch.device("meta"):
        network = Frito(preset.network, preset.front_end.bands, 10)
    assert preset.network.compute_grid_shape(preset.front_end.bands) == (12, 99)
    assert round(sum(parameter.numel() for parameter in network.parameters()) / 1e5) == 853


def test_deit_weights_initialise_the_network():
    network, _ = build_small_frito(rows=3, columns=3, blocks=1)
    names = {"qkv": "attn.qkv", "proj": "attn.proj", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
    deit = {
        f"blocks.{block}.{names.get(layer, layer)}.{part}": torch.randn_like(tensor)
        for block in range(2)
        for name, tensor in network.blocks[0].state_dict().items()
        for layer, part in [name.split(".")]
    }
    deit |= {"cls_token": torch.randn(1, 1, 16), "pos_embed": torch.randn(1, 10, 16)}
    deit |= {"patch_embed.proj.weight": torch.randn(16, 3, 4, 4), "patch_embed.proj.bias": torch.randn(16)}
    load_deit(network, deit)
    torch.testing.assert_close(network.blocks[0].fc1.weight, deit["blocks.0.mlp.fc1.weight"])
    torch.testing.assert_close(network.patches.weight[:, 0], deit["patch_embed.proj.weight"].sum(dim=1))
    torch.testing.assert_close(network.row_positions[:, 0], deit["pos_embed"][0, 1:].view(3, 3, 16).mean(dim=1))
    with pytest.raises(UserError, match="width 16"):
        load_deit(build_small_frito(blocks=1, width=32)[0], deit)
