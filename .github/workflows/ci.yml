name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: |
          for platform in linux-x86_64 linux-aarch64 darwin-arm64 darwin-x86_64 win32-x86_64; do
            VKKIT_PLATFORM=$platform python -m pip wheel --no-deps --wheel-dir dist .
          done
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist

  # The test suite is for Linux on x86-64. Elsewhere, a newcomer's first job runs on the cross-compiled wheel.
  other-systems:
    needs: wheels
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: windows-2022, wheel: win_amd64 }
          - { runner: macos-15, wheel: macosx_11_0_arm64 }
          - { runner: ubuntu-24.04-arm, wheel: manylinux_2_28_aarch64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      VKKIT_CACHE_DIR: ${{ github.workspace }}/cache
    steps:
      - uses: actions/checkout@v4
        with:
          path: source
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: wheels
      - run: python -m pip install vkkit-*-${{ matrix.wheel }}.whl
      - run: vkkit setup
      - name: Register the drivers and layers, since the runner is an administrator
        if: runner.os == 'Windows'
        run: python source/tests/install/register.py
      - run: vkkit doctor
      - run: python source/tests/install/main_job.py --fetched
      - run: python source/dev run vkkit doctor
