#!/usr/bin/env bash
# Runs this source tree with the Windows build of CPython and the locked Windows wheels, under Wine.
#
#   scripts/run_under_wine.sh                        # the test suite
#   scripts/run_under_wine.sh pytest tests/utils     # any module, with its arguments
#   scripts/run_under_wine.sh geoml_cli demo         # the geoml command
#
# Needs micromamba, uv (or `python3 -m uv`), and Debian's wine, wine64 and binutils-mingw-w64-x86-64.
# The first run installs about 2 GB in GEOML_WINE_DIRECTORY (default ~/.cache/geoml-wine).
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
directory=${GEOML_WINE_DIRECTORY:-$HOME/.cache/geoml-wine}
python_directory=$directory/python
python_version=3.12
export WINEPREFIX=$directory/prefix WINEDEBUG=-all WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml='
export LC_ALL=C.UTF-8 PROJ_NETWORK=OFF

run_uv() {
    if command -v uv >/dev/null; then uv "$@"; else python3 -m uv "$@"; fi
}

to_windows_path() {
    printf 'Z:%s' "${1//\//\\}"
}

install_python() {
    micromamba create --yes --quiet --prefix "$python_directory" --platform win-64 \
        --channel conda-forge "python=$python_version"
    # Wine 8 aborts in the WMI queries of the platform module, which works without them.
    rm "$python_directory/DLLs/_wmi.pyd"
    # Wine 8 also aborts in CopyFile2, which shutil calls only if it exists.
    printf 'import _winapi\n\ndel _winapi.CopyFile2\n' >"$python_directory/Lib/sitecustomize.py"
    # Wine 8 lacks ProcessPrng, which extensions written in Rust import. Forward it to RtlGenRandom.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$directory/forward.def"
    x86_64-w64-mingw32-ld --shared --entry 0 "$directory/forward.def" \
        --output "$python_directory/bcryptprimitives.dll"
    wine wineboot --init
    wine reg add 'HKCU\Software\Wine' /v Version /d win10 /f
    touch "$directory/installed"
}

install_packages() {
    run_uv export --quiet --project "$root" --frozen --no-emit-project --no-hashes \
        --output-file "$directory/requirements.txt"
    run_uv pip install --quiet --python-platform x86_64-pc-windows-msvc \
        --python-version "$python_version" --target "$python_directory/Lib/site-packages" \
        --requirement "$directory/requirements.txt" pytest-timeout "$root"
    cp "$root/uv.lock" "$directory/uv.lock"
}

mkdir -p "$directory"
[ -f "$directory/installed" ] || install_python
cmp --silent "$root/uv.lock" "$directory/uv.lock" || install_packages

# The source tree shadows the installed geoml, which supplies only its metadata.
# Two packages are imported under another name than that of their directory.
packages=$(mktemp --directory)
trap 'rm -r "$packages"' EXIT
ln -s "$root/cli" "$packages/geoml_cli"
ln -s "$root/sample_rasters" "$packages/geoml_sample"
PYTHONPATH="$(to_windows_path "$root");$(to_windows_path "$packages")"
WINEPATH="$(to_windows_path "$python_directory");$(to_windows_path "$python_directory/Library/bin")"
export PYTHONPATH WINEPATH

if [ $# -eq 0 ]; then
    cd "$root"
    set -- pytest
fi
# Python under Wine cannot open its standard streams if they are redirected to files.
wine "$python_directory/python.exe" -m "$@" </dev/null 2>&1 | cat
