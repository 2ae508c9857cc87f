"""Many jobs at once, in search of the best options."""
