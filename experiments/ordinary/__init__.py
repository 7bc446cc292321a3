"""The benchmark of data with no known shortcut, and of cues that never fail."""
