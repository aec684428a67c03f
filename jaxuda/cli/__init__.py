"""The command line: flags in, one call out, and errors as one clear message."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from jaxuda.cli.flags import parse
from jaxuda.errors import DivergedError, UsageError
from jaxuda.system import hosts
from jaxuda.system.allocator import tune_allocators

_RUN_A_MODEL = ("run", "adapt", "predict", "export", "bench")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        flags = parse(sys.argv[1:] if argv is None else argv)
        if flags.command in _RUN_A_MODEL:
            tune_allocators()
        _log_to_stderr()
        from jaxuda.cli.commands import COMMANDS  # Late, so that --help answers at once.

        status = COMMANDS[flags.command](flags) or 0
        sys.stdout.flush()  # Or a full disk would show only after the exit status is settled.
        return status
    except (UsageError, DivergedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except (KeyboardInterrupt, SystemExit) as stop:
        code = 130 if isinstance(stop, KeyboardInterrupt) else stop.code
        if argv is None and code in (130, 143) and not hosts.several():
            # All is saved, and an orderly exit would wait for the next program to compile.
            sys.stdout.flush()
            os._exit(int(code))
        if isinstance(stop, SystemExit):
            raise
        return 130
    except BrokenPipeError:  # As after `| head`.
        _drop_unwritten_output()
        return 141
    except Exception as error:
        if not hosts.several():
            if not isinstance(error, OSError | MemoryError):
                raise
            _drop_unwritten_output()
            print(f"error: {_describe(error)}", file=sys.stderr)
            return 2
        # An orderly exit would wait for hosts that are dead, or are waiting for this one.
        traceback.print_exc()
        print("error: this host or another has failed. The same command resumes.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(1)


def _describe(error: OSError | MemoryError) -> str:
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Use less data, a smaller batch or a smaller model."
    place = f"Cannot use {error.filename}" if error.filename else "Cannot read or write"
    return f"{place}: {error.strerror or error}."


def _drop_unwritten_output() -> None:
    """Python would fail again when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hosts.is_first():  # Every host has the same to say.
            # A progress bar replaces sys.stderr while it is drawn, so look it up each time.
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + record.getMessage(), file=sys.stderr)


def _log_to_stderr() -> None:
    logger = logging.getLogger("jaxuda")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    # Orbax logs a failed save or restore at length, and then raises the error that we report.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # It also drops the writes that it had not begun.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    sys.unraisablehook = _print_unless_after_a_failed_save


def _print_unless_after_a_failed_save(unraisable: "sys.UnraisableHookArgs") -> None:
    """TensorStore has this to say for each array that it was still at."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
