# The native half of vkkit. Python dependencies are in pyproject.toml.
name: vkkit
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - shaderc>=2026.3
  - spirv-tools>=2026.4
  - libvulkan-loader
  - mesa-lavapipe>=26.2
  # This file cannot name a package that only some systems have. `./dev` adds those from vkkit/conda_forge.py:
  # the validation layer, and MoltenVK on macOS. If conda made your environment, `vkkit setup` gets them.
  # For the tests alone: they rebuild the editor's bundle, and build programs in C++.
  - nodejs>=20
  - cmake
  - ninja
  - libvulkan-headers
  - pip:
      - -e .[dev]
