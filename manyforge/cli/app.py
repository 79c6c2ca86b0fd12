"""The `manyforge` command: its table of commands, and the one place that prints errors."""

import atexit
import gc
import importlib
import io
import signal
import sys
from typing import Annotated, NoReturn

import typer

from manyforge import __version__
from manyforge.cli.output import print_error
from manyforge.errors import ForgeError, UnfitEnvironment
from manyforge.files import is_disk_full
from manyforge.processes import ENDING_SIGNALS

# Each is a module here with a `command`: a function, or a Typer for a group. The modules import
# the rest of the package inside their functions, which keeps `--help` quick.
COMMANDS = (
    "run",
    "plan",
    "init",
    "check",
    "validate",
    "retag",
    "merge",
    "publish",
    "shell",
    "image",
    "toolkit",
    "cache",
    "doctor",
    "schema",
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"manyforge {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn a CUDA project into a wheelhouse that can be released."""


def make_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in names:
        command = importlib.import_module(f"manyforge.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _terminate(number: int, _frame: object) -> NoReturn:
    raise SystemExit(128 + number)


def _unfit(error: OSError) -> UnfitEnvironment:
    full = is_disk_full(error)
    place = f"{error.filename}: " if error.filename else ""
    return UnfitEnvironment(
        f"{place}{error.strerror or error}",
        next_step="free some space there" if full else "check that path and its permissions",
    )


def main() -> NoReturn:
    # Imports make many objects and next to no garbage, and the last collection frees nothing.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # a path need not be in the locale's code
    for stream in (sys.stdout, sys.stderr) if sys.platform == "win32" else ():
        if isinstance(stream, io.TextIOWrapper):  # a pipe would get a code page of 256 letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in ENDING_SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, _terminate)
    asked = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        make_app(asked or COMMANDS)(prog_name="manyforge")
    except (ForgeError, OSError) as error:
        problem = error if isinstance(error, ForgeError) else _unfit(error)
        print_error(problem.cause, problem.next_step)
        sys.exit(problem.exit_code)
    sys.exit(0)
