# GitHub Actions pipeline for a self-hosted runner with an NVIDIA GPU and the label `gpu`.
# To use it, copy it to .github/workflows/. It does not run on pull requests, whose code is untrusted.
name: GPU

on:
  workflow_dispatch:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test-gpu:
    runs-on: [self-hosted, linux, x64, gpu]
    timeout-minutes: 240
    strategy:
      fail-fast: false
      max-parallel: 1
      matrix:
        pin: ["0.6.6.post1", "0.34.0", "0.35.0", "0.36.0"]
    env:
      PIN: ${{ matrix.pin }}
    steps:
      - uses: actions/checkout@v7
      - run: make test-gpu
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: report-gpu-${{ matrix.pin }}
          # A model folder among the logs links to the weights.
          path: |
            work/${{ matrix.pin }}/report/
            !**/model/*.safetensors
            !**/model/*.bin
