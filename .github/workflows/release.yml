# Builds `willfit` and `willfit-app` for each system. A pushed tag also gets a draft release with the archives.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # The older Ubuntu keeps the binaries working on an older glibc.
          - { os: ubuntu-22.04, name: linux-x86_64 }
          - { os: macos-latest, name: macos-aarch64 }
          - { os: windows-latest, name: windows-x86_64, suffix: .exe }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      FOLDER: willfit-${{ matrix.name }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo build --release --locked --package willfit-cli --package willfit-app
      - name: Train a tiny model
        run: >-
          target/release/willfit train --device cpu --steps 2 --out target/trial
          --model tests/fixtures/llama/model --data tests/fixtures/llama/rows.jsonl
      - name: Pack
        run: |
          mkdir "$FOLDER"
          cp -R "target/release/willfit$SUFFIX" "target/release/willfit-app$SUFFIX" README.md LICENSE docs examples "$FOLDER"
          tar -czf "$FOLDER.tar.gz" "$FOLDER"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: willfit-*.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
