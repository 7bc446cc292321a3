"""The default of `ula train DATA` on real photographs. See __main__.py."""
