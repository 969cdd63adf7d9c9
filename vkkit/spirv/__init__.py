"""Reading and rewriting SPIR-V."""
