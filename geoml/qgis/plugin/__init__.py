"""The QGIS plugin. It runs in the Python of QGIS, 3.9 or later, and never imports geoml."""


def classFactory(iface: object) -> object:
    """Return the plugin. This is the entry point that QGIS calls."""
    # geoml imports `schema` from this package, in a Python without QGIS.
    from .provider import Plugin

    return Plugin()
