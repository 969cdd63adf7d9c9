"""A back end that interprets SPIR-V on NumPy, to see what no driver shows.

`shader` translates a module once, and `dispatch` runs it. These words are used throughout:

batch
    Consecutive workgroups that run together, in lockstep.
lane
    The position of one invocation in a batch. A *mask* is a set of lanes, usually the active ones.
scalar
    One SPIR-V scalar in every lane: an array by lane, or a NumPy scalar if all lanes agree. A *value* is a
    tuple of them, with any composite flattened. A *packed* array has only the lanes of some mask.
origin
    An integer for each lane that says why a scalar is undefined there, or 0 if it is defined. It travels
    with the scalar, so that the fault can name the cause when the scalar is used.
action
    A closure that executes one instruction in all active lanes. It takes the `Machine`, always called `m`.
    A *translator* makes the action for an instruction, and does whatever can be done before the run.
cell
    The unit in which accesses to a memory are tracked: the size of the smallest scalar that is used in it.

Imports run one way. From the bottom: values (`lanes`, `types`, `semantics`, `pointee`, `grid`, `origins`),
what a run keeps track of (`handoffs`, `ordering`, `races`, `waiting`, `recorder`, `lineage`, `state`),
storage (`access`, `variables`, `memory`, `regions`, `texels`, `descriptor_arrays`), `machine`, `code`,
`fragments`, `handles`, `sampling`, what changes a result (`undefined`, `float_modes`, `liberties`, `ranges`),
the translators, `reach`, `shader`, `dispatch` and `backend`.
"""
