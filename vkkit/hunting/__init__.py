"""Searching a family for a failing case, and looking into one on the simulator."""
