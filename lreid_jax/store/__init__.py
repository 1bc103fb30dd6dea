"""What is kept on disk: models, galleries and embeddings. See docs/formats.md."""
