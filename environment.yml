# The native half of vkkit. Python dependencies are in pyproject.toml.
name: vkkit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - shaderc>=2026.3
  - spirv-tools>=2026.4  # older ones fail to optimise NV_cooperative_matrix2 shaders
  - libvulkan-loader
  - vulkan-validation-layers
  - mesa-lavapipe>=26.2
  # For the tests alone: they rebuild the editor's bundle, and build programs in C++.
  - nodejs>=20
  - cmake
  - ninja
  - libvulkan-headers
  - pip:
      - -e .[dev]
