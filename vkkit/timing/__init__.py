"""How fast a kernel is: timing, comparing and tuning."""
