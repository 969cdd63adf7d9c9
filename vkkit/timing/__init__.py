"""How fast a kernel is: timing, comparing, and the roofline."""
