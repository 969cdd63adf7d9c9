"""How ggml's host dispatches each kind of shader.

Each module's `RECIPES` maps a pattern of variant names to the function that makes an op of such a variant.
"""
