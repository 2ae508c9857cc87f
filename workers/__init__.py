"""Processes that claim jobs and train them."""
