"""Heavy and careless traffic for a service that has little memory."""
