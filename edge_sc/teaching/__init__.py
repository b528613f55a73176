"""New labels from a few examples, as a head on a model's embeddings. Needs no torch."""
