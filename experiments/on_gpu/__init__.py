"""Measures the project on one GPU, in slices. experiments/README.md is its manual.

The main process only keeps time. Each step is a child, which it can stop, and which frees the card.
"""
