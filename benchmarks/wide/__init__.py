"""Every feature timed as users call it, at two sizes, beside a baseline."""
