"""A run's life around its training: the start, the folder, the results and old formats."""
