"""The entry point of the `edge-sc` command. Its worker processes import this module too."""

import signal

# During start-up there is nothing to clean up, and a KeyboardInterrupt would only print a traceback.
if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def main() -> None:
    from edge_sc.cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
