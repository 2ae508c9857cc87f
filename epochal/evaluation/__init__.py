"""Scoring a stored model on rows whose answers are known."""
