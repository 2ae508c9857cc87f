"""Which workers are alive, and what each can run."""
