import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in parallel
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

import pytest
from hypothesis import settings

from edge_sc import Classifier
from edge_sc.audio.demo import synthesize_demo_recording
from edge_sc.engine.model import Model
from edge_sc.engine.model_directory import open_model
from tests.support.helpers import SHARED, require_dependency

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    require_dependency(SHARED.is_dir(), "needs the recordings and reference masks in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def demo():
    return synthesize_demo_recording()


@pytest.fixture(scope="session")
def light():
    return Classifier("light", "cpu")


@pytest.fixture(scope="session")
def default():
    return Classifier(backend="cpu")


@pytest.fixture(scope="session")
def light_model():
    return Model(open_model("light"))


@pytest.fixture(params=["light", "default"])
def classifier(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def isolate_user_directories(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.delenv("EDGE_SC_TOKEN", raising=False)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """An untrained pair of networks. The MCLNN has the published form, and the FRITO has v = 2."""
    if path := os.environ.get("EDGE_SC_SMALL_MODEL"):
        return Path(path)
    import torch

    from edge_sc.dsp.frontend import EDGE_FRONT_END
    from edge_sc.engine.architectures import FritoSpec, MaskedLayerSpec, MclnnSpec
    from edge_sc.engine.config import ModelConfig
    from edge_sc.models.export import save_model
    from edge_sc.models.factory import build_network

    torch.manual_seed(0)
    layer = MaskedLayerSpec(hidden=24, order=1, bandwidth=10, overlap=2)
    specs = (
        MclnnSpec(layers=(layer,), pooled_frames=48, dense=(16,), dense_dropout=0, output_dropout=0),
        FritoSpec(window_frames=64, width=32, heads=1, blocks=2, band_stride=16, frame_stride=16, r=1, v=2),
    )
    config = ModelConfig(name="small", outputs=("a", "b", "c"), front_end=EDGE_FRONT_END, hop_frames=32, networks=specs)
    networks = [build_network(spec, EDGE_FRONT_END.bands, 3) for spec in specs]
    for weight in networks[1].blocks.parameters():  # large enough for the attention to matter
        torch.nn.init.normal_(weight, std=0.4)
    model_path = tmp_path_factory.mktemp("small") / "small"
    save_model(model_path, config, networks)
    return model_path
