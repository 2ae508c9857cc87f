"""The HTTP client, which the command line uses too. It knows the service only by its API."""
