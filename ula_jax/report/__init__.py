"""Shows a finished run: a table for the terminal, and a page for the browser."""
