"""The epoch loop that every stage runs on, and what it needs: devices, checkpoints, progress."""
