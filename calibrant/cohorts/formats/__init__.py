"""A reader for each way in which a cohort may be laid out."""
