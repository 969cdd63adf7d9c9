"""Tuning a whole program from its recording, and the public verb `tune`.

hotspots        the dispatches that take the time, by pipeline, grid and push constants
own_constants   other values for a shader's own constants, tried on the simulator first
contest         checks the candidates for one hotspot, and times them cold
whole_program   runs the program with and without the winners
"""
