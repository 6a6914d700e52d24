"""The `geoml` command."""
