"""A back end that interprets SPIR-V on NumPy, to see what no driver shows.

Many workgroups run at once, in lockstep: a scalar is an array with one lane for each invocation, and a mask
says which lanes are active. `shader` turns instructions into steps, and `machine` runs them.
"""
