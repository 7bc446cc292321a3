"""A frozen backbone's features of each image, computed once."""
