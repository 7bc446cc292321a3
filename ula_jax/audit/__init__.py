"""What an audit adds to the finder: a name for the cue, and checks on other data and models."""
