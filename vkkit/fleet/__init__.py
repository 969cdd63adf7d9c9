"""One verb on many devices: those of this machine, or of the workers of a Dask cluster.

`fleet.py` has the verbs. Each hands an errand (`errands.py`) to `rounds.py`, which keeps one thread for each
device, deals out the pieces that like devices share, and turns every mishap into that device's answer.
A crew (`crew.py`, `cluster.py`) carries an errand to its device. There `station.py` runs it under a watchdog.
For a cluster, `parcel.py` first splits the arguments into a pickle and its large tensors.

The answers make a `Survey` (`survey.py`), whose rows and figure are in `rows.py` and `figure.py`.
`sweep.py` puts many ops through their suites, and `challenge.py` reaches a machine through a file.
"""
