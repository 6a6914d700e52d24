"""Calibration, verification and errors of climate reconstructions."""
