"""The back end that hands SPIR-V to the Vulkan driver unchanged."""
