"""What arrives in an inbox: images, samples and later reports."""
