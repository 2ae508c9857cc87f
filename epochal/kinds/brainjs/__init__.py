"""brain.js's NeuralNetwork: its options, its samples, its JSON and its `test`."""
