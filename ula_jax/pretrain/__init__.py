"""Self-supervised objectives, one to a file."""
