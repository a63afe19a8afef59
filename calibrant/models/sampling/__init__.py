"""What every network that writes text shares: settings, attention, and the choice of a token."""
