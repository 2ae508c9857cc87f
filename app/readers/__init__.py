"""Child processes that read large or packed files under a memory cap."""
