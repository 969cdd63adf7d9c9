"""Checking a whole recording: which of its dispatches is the first to go wrong.

check       the order of the work, and its budget
barriers    dispatches that bind the same bytes with no barrier between; `conflicts` confirms them
nans        the first dispatch that makes a NaN
replay      one dispatch on a driver and on the simulator; `rounding` says what may differ
repeats     whether a dispatch gives the same bytes again on the device that recorded it
result      the report
"""
