"""Probes for load balancers and container runtimes."""
