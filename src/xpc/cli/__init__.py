"""The `xpc` command: arguments and exit codes, over the public interface."""

import gc
import logging
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

import xpc
from xpc.cli import (
    clean,
    compare,
    compile,
    coreset,
    demo,
    fit,
    inspect,
    outliers,
    plot,
    predict,
    rows,
)
from xpc.cli.tables import with_flags

_INTERRUPTED, _TERMINATED = 130, 143
_ON_CLUSTERS = ("fit", "score", "synthesize", "impute", "predict", "compare", "coreset")

app = typer.Typer(
    help="Learn a probability model of a table in moments, and query it exactly.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    fit.fit,
    rows.score,
    rows.sample,
    rows.synthesize,
    rows.impute,
    predict.predict,
    outliers.outliers,
    clean.clean,
    compare.compare,
    inspect.query,
    coreset.coreset,
    inspect.info,
    inspect.export,
    plot.plot,
    compile.compile,
):
    app.command()(with_flags(command, may_use_cluster=command.__name__ in _ON_CLUSTERS))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"xpc {xpc.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _say(kind: str, message: Any) -> None:
    print(f"xpc: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def run(arguments: list[str]) -> int:
    """Run the command, and return its exit status."""
    # The wait for the compiler is progress, which only a terminal shows.
    logging.getLogger("xpc").setLevel(logging.NOTSET if sys.stderr.isatty() else logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("default", xpc.XPCWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            status = app(arguments or ["--help"], prog_name="xpc", standalone_mode=False) or 0
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # The reader has seen enough.
            return 1
        except OSError as error:
            _say("error", f"cannot write the output: {error.strerror or error}")
        except UnicodeEncodeError as error:
            _say("error", f"cannot print in {error.encoding}; set PYTHONIOENCODING=utf-8")
        except xpc.XPCError as error:
            _say("error", error)
        except typer.TyperException as error:
            _say("error", error.format_message())
        except MemoryError:
            _say("error", "out of memory; try fewer rows, members or regions")
        except SystemError as error:
            if not _is_interruption(error):
                raise
            return _INTERRUPTED
    return 2


def _is_interruption(error: BaseException | None) -> bool:
    """Numba wraps a Ctrl-C that arrives in a kernel which returns arrays."""
    while isinstance(error, SystemError):
        error = error.__cause__
    return isinstance(error, KeyboardInterrupt)


def main() -> None:
    """The entry point."""
    stops = []

    def terminate(*_: Any) -> None:
        stops.append(_TERMINATED)
        raise KeyboardInterrupt  # so that drafts are removed, as after Ctrl-C

    # Importing and compiling make millions of lasting objects, which collections keep revisiting.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, terminate)
    status = max([run(sys.argv[1:]), *stops])
    if stops:
        _say("error", "stopped by SIGTERM")
    if status:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if status in (_INTERRUPTED, _TERMINATED):
        # Drafts are removed by now, and a normal exit would wait for threads in mid-work.
        os._exit(status)
    gc.freeze()  # or Python would search all of Numba for garbage as it exits
    sys.exit(status)
