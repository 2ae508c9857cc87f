"""Uploaded tables, kept for jobs to train on."""
