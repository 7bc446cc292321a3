"""What each `ula` command does, once its arguments have been read.

A command loads only its own module, so that `predict` does not wait for the code that trains.
"""
