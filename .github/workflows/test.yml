# Runs the tests on each system's own graphics API. Only Linux runs the lints and the browser's tests.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux (lavapipe), os: ubuntu-latest, backend: vulkan, run: .ci/run }
          # Neither a virtual Mac nor DX12 has cooperative matrices.
          - { name: macOS (Metal), os: macos-latest, backend: metal, run: cargo xtask rust --no-fail-fast -- --skip cooperative }
          - { name: Windows (WARP), os: windows-latest, backend: dx12, run: cargo xtask rust --no-fail-fast -- --skip cooperative }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      CARGO_INCREMENTAL: 0
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - run: git config --global core.autocrlf false # fixtures are compared byte for byte
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ${{ matrix.run }}
