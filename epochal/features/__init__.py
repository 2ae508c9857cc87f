"""Between typed columns and a network's numbers. Everything here is data inside a model."""
