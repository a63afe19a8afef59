"""The sets flow's files and tables: logits, labelled images, sets and the study's results."""
