"""From rows to a model's answers."""
