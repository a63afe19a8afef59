"""Conformal selection, and the certified threshold for streams."""
