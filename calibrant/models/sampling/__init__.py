"""What every network that writes text shares: the settings, and the choice of a token."""
