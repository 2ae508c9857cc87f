"""brain.js's JSON for a NeuralNetwork."""
