"""Running a kernel, and saying whether and where it is wrong.

`check.py` has the verbs. `case_run.py` runs one case, `contents.py` finds its unwritten elements and stray
writes, `judging.py` compares its outputs with the references, and `locating.py` gives findings their lines.

In a chain, `blame.py` gives them their steps. It runs the case again through `reruns.py`, notes in
`ledger.py` what each step did, and asks `leaks.py` whether unwritten scratch is the cause.
`step_outputs.py` gives the values between the steps.
"""
