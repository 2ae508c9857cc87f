"""What a job asks for, as plain classes."""
