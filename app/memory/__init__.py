"""One budget of memory for the API, its readers of files and the workers that it starts."""
