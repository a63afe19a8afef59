"""What the generator `endpoint` runs on: the client, sampling, and signatures of a model."""
