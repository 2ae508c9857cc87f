"""Continuing series: from rows with times to windows, and from a network to the next steps."""
