"""A model as an ES module with no dependencies."""
