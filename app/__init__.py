"""The HTTP service: one sub-package a feature."""
