"""The parts of a growth model: its target, its predictors, VS-Lite, and its rasters."""
