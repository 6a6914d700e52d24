"""Basal area increment, pointer years and resilience."""
