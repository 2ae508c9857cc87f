"""Training jobs: their request, plan, states and curve."""
