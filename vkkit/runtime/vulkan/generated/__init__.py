"""Written by tools/generate_bindings.py."""
