"""Trained models: their format, names and versions."""
