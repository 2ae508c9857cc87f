"""Prediction over HTTP, beside what a user would write by hand and beside MLServer."""
