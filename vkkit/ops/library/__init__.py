"""The declarations. Each Op at the top level of a module here becomes `vkkit.ops.NAME`."""
