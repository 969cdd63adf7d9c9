"""The editor widget. `frontend/` holds the source of the browser's half, and `static/` its bundle.

A *document* is one shader or include that is open. A *draft* is the text of every document together with the
settings of the controls. A *revision* is a draft that the journal has numbered and stored. A *journal*
belongs to one cell and one shader.

An edit arrives in `requests` (from the browser) or `workbench` (from a cell) and changes the `editor`.
`edit_loop` numbers the new draft and queues it on the `device_thread`, where the `evaluator` checks and times
it. Each `evaluation` goes to the `journal`, and through the `channel` to the browser, which then asks `views`
for the contents of its open tab. When all is quiet, a pass gets a `second_look`.

An `open_shader` holds all of that for one shader. A workbench has one, or on a whole recording a `browser`,
which opens one for each kernel in turn.
"""
