"""Reviewing a change to ggml's shaders: the table for a pull request, in which nothing is left out.

`variants.py` judges each changed variant, on its suite and on the cases that `recorded.py` takes from
recordings. `changes.py` says what differs, and `reach.py` asks the simulator whether the cases ran it.
`builds.py` holds the recordings of two builds against each other, and `table.py` is the table. `hunts.py`
gives a hunt a row.
"""
