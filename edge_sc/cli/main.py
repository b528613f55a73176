"""The `edge-sc` command. Each subcommand imports what it needs when it runs, so that --help is instant."""

import gc
import os
import sys
from typing import Annotated

import typer

from edge_sc.cli import (
    alert,
    bench,
    calibrate,
    classify,
    compile,
    daemon,
    delete,
    devices,
    doctor,
    evaluate,
    exclude,
    gui,
    import_,
    labels,
    log,
    report,
    serve,
    service,
    teach,
    train,
)
from edge_sc.cli.process import run_process

app = typer.Typer(
    help="Listens to a microphone and says what is going on around it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("daemon")(daemon.daemon)
app.command("gui")(gui.gui)
app.command("classify")(classify.classify)
app.command("log")(log.log)
app.command("report")(report.report)
app.command("delete")(delete.delete)
app.command("labels")(labels.list_labels)
app.command("alert")(alert.send_test_alert)
app.command("exclude")(exclude.exclude)
app.command("serve")(serve.serve)
app.command("devices")(devices.list_devices)
app.command("service")(service.set_up_service)
app.command("train")(train.train)
app.command("evaluate")(evaluate.evaluate)
app.command("teach")(teach.teach)
app.command("import")(import_.import_)
app.command("compile")(compile.compile_)
app.command("doctor")(doctor.run_checks)
app.command("bench")(bench.run_benchmark)
calibrate_app = typer.Typer(
    help="Calibrate a microphone, confidences or INT8 ranges.", no_args_is_help=True, rich_markup_mode=None
)
for calibration in (calibrate.confidence, calibrate.int8, calibrate.microphone):
    calibrate_app.command()(calibration)
app.add_typer(calibrate_app, name="calibrate")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"edge-sc {version('edge-sc')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declares the options that precede the command."""


def main() -> None:
    # The matrix products are small, and idle BLAS threads busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(500_000)  # imports allocate many objects and little garbage
    exit_status = run_process(lambda: app(prog_name="edge-sc"))
    gc.freeze()  # the collections at exit would only traverse the imported modules
    sys.exit(exit_status)
