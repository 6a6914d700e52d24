"""Time every analysis command through the CLI and the API, on small and ten times larger inputs.

    python benchmarks/commands.py [--data DIR] [--only cli|api] [COMMAND ...]

A COMMAND selects the cases whose names start with it, such as `rings` or "rings bai". All inputs
are simulated. The CLI is a whole process. The API is timed after its imports. It writes the same
files, except that `stack` and `sample` return their values. Growth is the ratio of its CPU times:
above 10, the time grows faster than the input.
"""

import argparse
import contextlib
import logging
import multiprocessing
import operator
import sys
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from mapping_inputs import LAYER_NAMES
from mapping_runs import print_header, print_row, time_command

import geoml

SCALES = (1, 10)
API_FUNCTIONS = {
    "map": "make_map",
    "soil profiles": "soil_profiles",
    "trees volume": "stem_volume",
    "trees taper": "stem_taper",
}
LARGE_INPUTS = {
    "terrain": "12 layers of 1M cells, 3,000 samples",
    "many_layers": "200 layers of 256² cells, 1,000 samples",
    "community": "1,000 sites, 60 species",
    "horizons": "10,000 profiles",
    "stems": "10,000 trees, 20,000 sections",
    "widths": "500 series of 300 rings",
    "station": "400 of 1,200 years",
    "network": "60 sites, 60 years of 10,000 cells",
}


class Case:
    """A command, the name of its inputs, and its output, arguments and options as in the API."""

    def __init__(self, inputs: str, output: str | None, *arguments: Any, **options: Any) -> None:
        self.inputs, self.output, self.arguments, self.options = inputs, output, arguments, options

    def build_options(self, output_directory: str) -> dict[str, Any]:
        """Return the options, with the output in `output_directory`."""
        if self.output is None:
            return self.options
        return {**self.options, "output": Path(output_directory, self.output)}


LAYERS = [f"{name}.tif" for name in LAYER_NAMES]
SUMMER = {"target": "tmp", "season": "jun-aug"}
NETWORK = ("network", "out", "chronologies.csv", ["climate.nc"])
CASES = {
    "map": Case("terrain", "out", "samples.csv", LAYERS, target="number"),
    "fit": Case("terrain", "out.geoml", "samples.csv", LAYERS, target="number"),
    "compare, 3 models": Case(
        "terrain", "out", "samples.csv", LAYERS, target="number", models="glm,cart,forest"
    ),
    "predict": Case("terrain", "out.tif", "model.geoml", LAYERS),
    "stack": Case("terrain", "out.nc", LAYERS),
    "stack, many layers": Case("many_layers", "out.nc", ["layers"]),
    "sample": Case("terrain", "out.csv", "samples.csv", LAYERS),
    "sample, many layers": Case("many_layers", "out.csv", "samples.csv", ["layers"]),
    "info, a stack": Case("many_layers", None, "stack.nc"),
    "zonal, 2,000 zones": Case("terrain", "out.csv", "elevation.tif", "zones.gpkg"),
    "design": Case("terrain", "out.gpkg", LAYERS, count=200, method="coverage"),
    "assess": Case(
        "terrain", "out", "landcover.tif", "samples.csv", target="cover", task="classification"
    ),
    "indicators": Case("community", "out", "species.csv", "sites.csv", group="habitat"),
    "soil profiles": Case(
        "horizons",
        "out.csv",
        "horizons.csv",
        profile="pit",
        top="top",
        bottom="bottom",
        concentration="carbon_g_kg",
        bulk_density="density",
    ),
    "trees volume": Case("stems", "out", "trees.csv", sections="sections.csv"),
    "trees taper": Case("stems", "out", "trees.csv", "sections.csv"),
    "rings read": Case("widths", "out.csv", "widths.rwl"),
    "rings crossdate": Case("widths", "out", "widths.rwl"),
    "rings chronology": Case("widths", "out.csv", "widths.rwl"),
    "rings bai": Case("widths", "out.csv", "widths.rwl"),
    "rings pointer": Case("widths", "out.csv", "widths.rwl"),
    "rings resilience": Case("widths", "out.csv", "widths.rwl", years="1650,1700"),
    "rings response": Case("station", "out", "chronology.csv", ["station.csv"]),
    "rings response, many sites": Case(*NETWORK, sites="sites.csv"),
    # The default is the published protocol, with 101 fits of each tuned model.
    "rings reconstruct, 5 folds": Case(
        "station", "out", "chronology.csv", ["station.csv"], folds="kfold:5", **SUMMER
    ),
    "rings reconstruct, a field": Case(*NETWORK, sites="sites.csv", **SUMMER),
    "rings growth, linear": Case(*NETWORK, sites="sites.csv", baseline="1901-1930", model="linear"),
}


def get_command(name: str) -> str:
    """Return the command of a key of `CASES`."""
    return name.partition(",")[0]


def write_missing_inputs(directory: Path, inputs: str, scale: int) -> None:
    """Simulate the inputs unless `directory` exists."""
    from command_inputs import write_inputs

    if not directory.exists():
        write_inputs(directory, inputs, scale)


def time_api(name: str, directory: Path) -> tuple[float, float]:
    """Call the function of a case in `directory`, and return its wall and CPU seconds."""
    command, case = get_command(name), CASES[name]
    function = operator.attrgetter(API_FUNCTIONS.get(command, command.replace(" ", ".")))(geoml)
    with tempfile.TemporaryDirectory() as output, contextlib.chdir(directory), geoml.quiet():
        start, cpu_start = time.perf_counter(), time.process_time()
        if command == "stack":
            function(*case.arguments).load()
        else:
            function(*case.arguments, **({} if command == "sample" else case.build_options(output)))
        return time.perf_counter() - start, time.process_time() - cpu_start


def time_api_after_imports(name: str, directory: Path) -> tuple[float, float]:
    """Time a call as `time_api` does, and repeat it if it imported modules."""
    module_count = len(sys.modules)
    seconds = time_api(name, directory)
    return seconds if len(sys.modules) == module_count else time_api(name, directory)


def build_arguments(name: str, output_directory: str) -> list[Any]:
    """Return the command line of a case, without the program."""
    arguments: list[Any] = get_command(name).split()
    for argument in CASES[name].arguments:
        arguments += argument if isinstance(argument, list) else [argument]
    for option, value in CASES[name].build_options(output_directory).items():
        arguments += [f"--{option.replace('_', '-')}", value]
    return arguments


def run_case(name: str, data_directory: Path, worker: Executor, only: str | None) -> None:
    """Time a case at both scales, and print its row."""
    inputs = CASES[name].inputs
    directories = [data_directory / f"{inputs}_{scale}" for scale in SCALES]
    list(worker.map(write_missing_inputs, directories, [inputs] * 2, SCALES))
    api_cells = cli_cells = ["", "", ""]
    if only != "cli":
        small, large = worker.map(time_api_after_imports, [name] * 2, directories)
        api_cells = [f"{small[0]:.2f} / {large[0]:.2f}", f"{large[1] / small[1]:.1f}"]
        api_cells.insert(1, f"{small[1]:.2f} / {large[1]:.2f}")
    if only != "api":
        timings = []
        for directory in directories:
            with tempfile.TemporaryDirectory() as output, contextlib.chdir(directory):
                arguments = build_arguments(name, output)
                timings.append(time_command([sys.executable, "-m", "geoml_cli", *arguments]))
        cli_cells = [
            " / ".join(f"{timing.seconds:.1f}" for timing in timings),
            " / ".join(f"{timing.cpu_seconds:.1f}" for timing in timings),
            " / ".join(f"{timing.peak_bytes / 1e6:.0f}" for timing in timings),
        ]
    print_row(name, LARGE_INPUTS[inputs], *cli_cells, *api_cells)


def main() -> None:
    """Run the cases named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=[""], help="; ".join(CASES))
    parser.add_argument("--data", type=Path, help="Retain the inputs in this directory.")
    parser.add_argument("--only", choices=["cli", "api"], help="Time only one interface.")
    arguments = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(arguments.commands))]
    if not names:
        parser.error(f"no case starts with {' or '.join(arguments.commands)}")
    columns = ("CLI, s", "CLI, CPU s", "Peak MB", "API, s", "API, CPU s", "Growth")
    print_header("Small / ten times larger inputs", "Command", "Larger input", *columns)
    # A child's peak memory includes its parent's, so this process loads no data.
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), logging.disable)
    with tempfile.TemporaryDirectory() as temporary_directory, worker:
        data_directory = Path(arguments.data or temporary_directory).resolve()
        for name in names:
            run_case(name, data_directory, worker, arguments.only)


if __name__ == "__main__":
    main()
