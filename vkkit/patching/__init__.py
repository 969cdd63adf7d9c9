"""Running a program with some of its shaders replaced.

expressions   arithmetic on a dispatch's push constants, grid and sizes, as data
symbols       turns a Python function into such expressions, by running it on stand-ins
replacement   a kernel as rules for one pipeline; `layout` holds it against that pipeline
features      what a replacement needs of the device
swapping      answers the layer during a run
patch         the public class, with `run` and `comparing`
"""
