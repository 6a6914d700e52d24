"""Crossdating: the verification of the years of ring-width series, and the dating of new ones."""
