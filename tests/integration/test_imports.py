"""A command imports only the slow libraries that it uses."""

import json
import subprocess
import sys

SCRIPT = """
import json, sys
from geoml_cli.main import run
modules = []
for arguments in json.loads(sys.argv[1]):
    try:
        run(arguments)
    except SystemExit as error:
        assert not error.code, arguments
    modules.append(list(sys.modules))
print(json.dumps(modules))
"""
UNUSED_MODULES = {"sklearn", "scipy.stats", "xarray", "dask", "pint"}
# All commands run in one process, in this order, each with the modules that it first needs.
NEW_MODULES = {
    "rings read @rings/cove.rwl -o widths.csv": set(),
    "rings bai @rings/cove.rwl -o bai.csv": set(),
    "rings pointer @rings/cove.rwl -o pointer.csv": set(),
    "rings resilience @rings/cove.rwl --years 1976 -o resilience.csv": set(),
    "rings chronology @rings/cove.rwl -o site.csv": {"numba"},
    "rings crossdate @rings/cove.rwl -o dating": {"matplotlib", "rasterio"},
    "sample @plots.csv @altitude.tif -o table.csv": {"geopandas", "shapely", "pyproj"},
    "design @altitude.tif --count 5 --method coverage -o coverage.csv": {"scipy.spatial"},
    "design @altitude.tif --count 5 --method clhs -o clhs.csv": set(),
}


def test_commands_import_only_what_they_need(sample, tmp_path):
    commands = [[word.replace("@", f"{sample}/") for word in line.split()] for line in NEW_MODULES]
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(commands)], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    forbidden = UNUSED_MODULES.union(*NEW_MODULES.values())
    imported = json.loads(process.stdout.splitlines()[-1])
    for (command, new_modules), modules in zip(NEW_MODULES.items(), imported, strict=True):
        forbidden -= new_modules
        assert not forbidden.intersection(modules), command
