"""Where a cue is, and cues that never fail. See __main__.py."""
