"""The tables and figures of Tsirigotis et al. (2023). See docs/reproduce.md."""
