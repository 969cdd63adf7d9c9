"""Kernel, Case and Family, and binding them into a job."""
