"""Forecasts: a network learns to continue windows of a series."""
