"""The back end that goes through wgpu."""
