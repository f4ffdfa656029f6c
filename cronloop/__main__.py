"""Entry point of the `cronloop` command, and of `python -m cronloop` for a crontab."""

import signal

lazy from cronloop.cli import main as run_cli


def main() -> None:
    """Run the command. Ctrl-C during the imports ends the process without a traceback."""
    interrupt_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    imported_cli = run_cli
    signal.signal(signal.SIGINT, interrupt_handler)
    imported_cli()


if __name__ == "__main__":
    main()
