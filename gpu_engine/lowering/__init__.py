"""From a definition to the programs that predict, evaluate and train."""
