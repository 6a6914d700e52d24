"""The `geoml` command: finds the commands, runs one and turns errors into exit statuses."""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from geoml.errors import GeomlError, InputError
from geoml_cli import commands


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"geoml {version('geoml')}")
        raise typer.Exit


def _run_root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn field samples and predictor layers into validated maps.

    Example: geoml map plots.csv dem.tif soil.tif --target biomass -o result
    """


def build_app(command_name: str = "") -> typer.Typer:
    """Add all commands, or only `command_name`. A module defines `main`, or `app` for a group."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    app = typer.Typer(
        callback=_run_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        # Rich groups a command's many options, but would double the time of the first help page.
        rich_markup_mode="rich" if command_name in names else None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in [command_name] if command_name in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name, no_args_is_help=True)
        else:
            app.command(name)(module.main)
    return app


def _configure_process() -> None:
    """Set the process-wide options that shorten a command. Call it before NumPy is imported."""
    # geoml's thread pools use every core. BLAS threads would compete with them, and busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A thread that returns from a kernel waits this long for the GIL while figures are drawn.
    sys.setswitchinterval(0.0005)
    # Garbage collection during imports and at exit frees nothing, and slows a short command.
    gc.set_threshold(20_000, 10, 1000)
    atexit.register(gc.freeze)


def run(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Exit with 0 when done, 2 for bad input or usage, and 1 otherwise."""
    if arguments is None:
        _configure_process()
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows cannot take every character
    try:
        build_app(argv[0] if argv else "")(argv, prog_name="geoml")
    except (GeomlError, OSError) as error:
        from geoml.config.source_syntax import redact_credentials

        print(f"Error: {redact_credentials(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError:
        print("Error: out of memory. Use fewer --workers, or a smaller job.", file=sys.stderr)
        sys.exit(1)
