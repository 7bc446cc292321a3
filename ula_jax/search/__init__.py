"""Many runs of one config: a sweep over its fields, and repeats over seeds."""
