name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # .ci/compatible reads the releases from the history
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26.8"
          cache-dependency-path: bench/go.sum
      - run: .ci/run
