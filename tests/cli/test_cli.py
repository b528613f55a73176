"""Behaviour that all commands share: exit statuses, one-line errors, signals and unusual environments."""

import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import pytest
import soundfile

from benchmarks.fixtures import NOON, write_run
from edge_sc.engine.model_directory import SHIPPED_DIRECTORY
from edge_sc.settings import get_default_log_path
from tests.support.helpers import COMMAND, RATE, run_cli, run_failing_cli, run_jsonl, start_process


@pytest.fixture
def wav_path(tmp_path, demo):
    path = tmp_path / "20270104_120000.wav"
    soundfile.write(path, demo[9 * RATE : 14 * RATE], RATE)
    return path


@pytest.fixture
def default_log():
    write_run(get_default_log_path(), "box", NOON, [("rain", 5, -30)] * 200)


def run_in_shell(script, **options):
    """In `script`, "$@" is the `edge-sc` command."""
    return subprocess.run(["bash", "-c", script, "bash", *COMMAND], capture_output=True, text=True, **options)


def run_function_as_command(body, **options):
    code = f"import signal, sys\nfrom edge_sc.cli.process import run_process\ndef command():\n {body}\n"
    command = [sys.executable, "-c", f"{code}sys.exit(run_process(command))"]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_version_matches_package_metadata():
    assert run_cli("--version").stdout == f"edge-sc {version('edge-sc')}\n"


def test_help_imports_no_heavy_library():
    stderr = run_cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "onnxruntime", "pydantic", "torch", "httpx"}


def test_usage_error_exits_with_status_2():
    assert "No such option" in run_cli("log", "--sinse", "today", status=2).stderr


@pytest.mark.usefixtures("default_log")
@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [
        ("classify . --model light", "1"),
        ("classify . --model light --db a.db", "1"),
        ("log", ""),
        ("log --interval 1s", "1"),
        ("log --interval 1d", ""),  # fails only at the final flush
    ],
)
def test_closed_pipe_exits_silently_with_status_1(wav_path, arguments, unbuffered):
    options = {"cwd": wav_path.parent, "env": os.environ | {"PYTHONUNBUFFERED": unbuffered}}
    command = [*COMMAND, *arguments.split()]
    with start_process(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 1


@pytest.mark.usefixtures("default_log")
@pytest.mark.parametrize("arguments", ["log", "log --interval 1d"])
def test_full_disk_on_stdout_is_reported_once(arguments):
    result = run_in_shell(f'"$@" {arguments} >/dev/full', env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*No space left on device\n", result.stderr)


@pytest.mark.usefixtures("default_log")
def test_closed_standard_streams_are_tolerated():
    assert run_in_shell('"$@" log --format csv <&- >&- 2>&-').returncode == 0


def test_deleted_working_directory_is_named(tmp_path):
    result = run_in_shell('mkdir deleted && cd deleted && rmdir ../deleted && "$@" log', cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr == "error: the working directory has been deleted; change to another one\n"


@pytest.mark.usefixtures("default_log")
def test_posix_tz_variable_sets_local_time():
    first_row, *_ = run_jsonl("log", env=os.environ | {"TZ": "IST-5:30"})
    assert first_row["start"].endswith("+05:30")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stop_signal_runs_cleanup_and_sets_exit_status(signal_number):
    result = run_function_as_command(
        f"try: signal.raise_signal({signal_number:d})\n finally: print('cleaned up')",
        preexec_fn=partial(signal.signal, signal_number, signal.SIG_DFL),
    )
    assert (result.returncode, result.stdout, result.stderr) == (128 + signal_number, "cleaned up\n", "")


def test_ignored_hangup_stays_ignored():
    ignore_hangup = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    assert run_function_as_command("signal.raise_signal(signal.SIGHUP)", preexec_fn=ignore_hangup).returncode == 0


def test_ctrl_c_during_start_up_prints_nothing(tmp_path):
    (tmp_path / "typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    reset_signal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job starts with it ignored
    assert run_cli("--help", status=-signal.SIGINT, cwd=tmp_path, preexec_fn=reset_signal).stderr == ""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("bytearray(2**62)", "error: out of memory.*\n"),
        ("raise ModuleNotFoundError(name='torch')", r"error: .*pip install '\.\[train\]'\n"),
        ("raise ImportError('libEGL.so.1: cannot open shared object file')", "error: .*libEGL.so.1.*\n"),
        ("1 / 0", "(?s)Traceback.*ZeroDivisionError.*"),
    ],
)
def test_only_bugs_print_tracebacks(body, expected):
    result = run_function_as_command(body)
    assert result.returncode == 1
    assert re.fullmatch(expected, result.stderr)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["classify", "missing.wav"], "missing.wav: No such file"),
        (["classify", "."], "no audio files"),
        (["classify", "a.wav", "--model", "lihgt"], "no model lihgt"),
        (["classify", "a.wav", "--model", "."], "not an edge-sc model"),
        (["log"], "no scene log"),
        (["log", "--since", "01/02/2027"], "cannot read the time"),
        (["daemon", "--input", "missing.wav"], "missing.wav: No such file"),
        (["daemon", "--input", "-", "--rate", "16"], "16 Hz"),
        (["daemon", "--input", "demo", "--db", "."], "is a directory"),
        (["evaluate", "missing"], "does not exist"),
    ],
)
def test_invalid_argument_gives_one_error_line(tmp_path, arguments, expected):
    assert expected in run_failing_cli(*arguments, cwd=tmp_path)


@pytest.mark.parametrize(
    ("name", "corrupt", "expected"),
    [
        ("mclnn.onnx", lambda data: data[:1000], "cannot load"),
        ("mclnn.onnx", lambda data: data[:500_000] + bytes(300_000) + data[800_000:], "self-test|cannot load"),
        ("config.json", lambda data: re.sub(rb'("format_version": )\d+', rb"\g<1>99", data), "upgrade"),
        ("config.json", lambda data: data.replace(b'"cat",', b"", 1), "does not (fit|match)"),
        ("config.json", lambda data: re.sub(rb'("hop_frames": )\d+', rb"\1-1", data), "hop_frames"),
    ],
)
def test_corrupt_model_is_rejected(tmp_path, wav_path, name, corrupt, expected):
    model_path = shutil.copytree(SHIPPED_DIRECTORY / "light", tmp_path / "model")
    (model_path / name).write_bytes(corrupt((model_path / name).read_bytes()))
    assert re.search(expected, run_failing_cli("classify", wav_path, "--model", model_path))


def test_classify_writes_nothing_to_home(tmp_path_factory, wav_path):
    home = tmp_path_factory.mktemp("home")
    run_cli("classify", wav_path, env={"HOME": str(home)})
    assert not list(home.iterdir())  # ONNX Runtime's telemetry would store its identifier and its queue here


def test_missing_portaudio_names_package_to_install():
    code = "import ctypes.util; ctypes.util.find_library = lambda _: None; from edge_sc.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "daemon"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r".*apt install libportaudio2.*\n", result.stderr)
