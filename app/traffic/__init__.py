"""What each model is asked, kept as counts."""
