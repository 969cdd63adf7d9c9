"""Charts as plain data, and the matplotlib style of every figure. Nothing here knows a result class."""
