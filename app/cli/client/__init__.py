"""The commands that are clients of a running service. They know it only by its HTTP API."""
