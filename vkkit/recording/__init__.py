"""Recording another program's dispatches, and opening them as kernels and cases.

The layer in layer/ notes and copies, and asks this package whenever there is something to decide.

    launch      starts the program with the layer, and listens
    wire        the messages; `collector` answers them
    keeping     chooses the dispatches to keep, and the bytes to copy for each
    naming      names pipelines, chiefly by the `symbols` that hold their code
    history     puts executions in order, with their times; `pages` is the table that results
    archive     the file
    sources     the shaders that the caller names; `matching` finds a dispatch's among them
    cases       turns kept bytes into a Case; `chains` does so for a run of dispatches
    overwriting learns which bytes of an output may start as poison, chiefly from the simulator's `footprints`
"""
