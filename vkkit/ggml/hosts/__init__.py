"""What ggml's host does to dispatch each kind of shader. `RECIPES` in each module goes by variant name."""
