"""Model arguments against a local mock of the model hub, which records every request."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from edge_sc.engine import hub
from edge_sc.errors import UserError
from tests.support.helpers import ROOT, run_cli, run_failing_cli

CLIP = ROOT / "tests/stored/model-1/clip.flac"


@pytest.fixture
def requested_paths(tmp_path, monkeypatch):
    paths = []

    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield paths
        server.shutdown()


@pytest.mark.parametrize(
    "arguments",
    [("classify", CLIP, "--model", "modles/client-site"), ("import", "modles/client-site", "--out", "imported")],
    ids=["classify", "import"],
)
def test_a_mistyped_path_is_a_path_error_and_is_not_sent_to_the_hub(requested_paths, arguments):
    message = run_failing_cli(*arguments)
    assert "modles/client-site: no such file or directory" in message
    assert "hf://modles/client-site" in message
    assert not requested_paths


def test_a_prefixed_hub_id_is_requested(requested_paths):
    assert "cannot download owner/name" in run_failing_cli("classify", CLIP, "--model", "hf://owner/name")
    assert any("owner/name" in path for path in requested_paths)


def test_an_unprefixed_hub_id_opens_from_the_cache_without_a_request(requested_paths, tmp_path):
    repository = tmp_path / "hf/hub/models--owner--name"
    commit = "0" * 40
    shutil.copytree(ROOT / "tests/stored/model-1/model", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert run_cli("classify", CLIP, "--model", "owner/name").stdout
    assert not requested_paths


def test_the_documented_ast_id_needs_no_prefix(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda hub_id, **_options: tmp_path / hub_id)
    hub_id = "MIT/ast-finetuned-audioset-10-10-0.4593"
    assert hub.resolve_path(hub_id, ["config.json"]) == tmp_path / hub_id


def test_the_home_directory_of_an_unknown_user_is_a_path_error():
    with pytest.raises(UserError, match="no such file"):
        hub.resolve_path("~no-such-user/model", ["config.json"])


@pytest.mark.parametrize("source", ["hf://name", "hf://a/b/c", "hf://"])
def test_a_malformed_hub_id_names_the_expected_form(source):
    with pytest.raises(UserError, match="hf://OWNER/NAME"):
        hub.resolve_path(source, ["config.json"])
