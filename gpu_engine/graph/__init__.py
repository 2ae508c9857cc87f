"""The primitives that every network is lowered to, and their derivatives."""
