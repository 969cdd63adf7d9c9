"""Running a kernel, and saying whether and where it is wrong."""
