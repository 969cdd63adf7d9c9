"""Running a kernel, and saying whether and where it is wrong.

`check.py` has the verbs. `case_run.py` runs one case, `contents.py` finds its unwritten elements and stray
writes, `judging.py` compares its outputs with the references, and `locating.py` gives findings their lines.
"""
