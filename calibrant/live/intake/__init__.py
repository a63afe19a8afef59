"""What arrives in an inbox: images, questions, samples and later references."""
