"""The ways to run a program. They know primitives, never layers."""
