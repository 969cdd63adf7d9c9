"""Searching a family for a failing case (`hunt`), and looking into one case on the simulator (`debug`).

`hunt.py` takes three steps. `search.py` tries cases, at sizes from `sizes.py`, until one fails. `shrink.py`
makes that case as small as it can. `diagnose.py` reruns it on the simulator to find lines and subgroup sizes.

Each step runs its cases through `runner.py`. That skips what `cost.py` forecasts to be too large, discards
failures that are not the shader's fault (`timeouts.py`, `rounding.py`), looks for what would fail on other
devices or larger tensors (`profiles.py`, `offsets.py`), and records in `log.py` what was and was not tried.
"""
