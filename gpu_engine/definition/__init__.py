"""What users write: networks and training options. These classes are also the API schema."""
