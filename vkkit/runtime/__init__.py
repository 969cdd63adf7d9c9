"""Running jobs on a device: the seam, the worker process and the back ends."""
