"""Typed, strided bytes, and the files that hold them."""
