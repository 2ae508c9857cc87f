"""The HTTP routes, one module for each resource. They translate requests, and do no more."""
