"""Models in forms that run elsewhere."""
