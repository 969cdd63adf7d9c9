"""Searching a kernel's settings for the fastest that is right."""
