"""Jobs that train, answer and score as brain.js's NeuralNetwork does."""
