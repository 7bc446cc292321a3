"""What can be said of some data and its models. It has no sentences: `report` writes those."""
