"""The report of the reports flow."""
