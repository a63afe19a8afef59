"""From a report's file to its reference text."""
