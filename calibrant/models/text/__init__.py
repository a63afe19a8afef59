"""What the labeler and the NLI model share: batches of text, and their encoder."""
