"""Conformal prediction sets, with ConfTS."""
