"""Networks, embeddings and output heads."""
