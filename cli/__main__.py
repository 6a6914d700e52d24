"""Lets ``python -m geoml_cli`` stand for ``geoml``."""

from geoml_cli.main import run

if __name__ == "__main__":
    run()
