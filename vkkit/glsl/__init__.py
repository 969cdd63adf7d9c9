"""From GLSL source to SPIR-V."""
