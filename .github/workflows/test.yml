name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  quick:
    name: lint and quick tests
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - &check-out
        uses: actions/checkout@v6
        with:
          persist-credentials: false
      - &python
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bin/lint
      - run: bin/test --quick

  real:
    name: tests that compile or download
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - *check-out
      - *python
      - uses: actions/cache@v5
        with:
          # The seals show whether an entry came back whole.
          path: |
            ~/.cache/rocbuild/v1/toolchains
            ~/.cache/rocbuild/v1/.seals/toolchains
          key: toolchains-${{ hashFiles('rocbuild/toolchain/**', 'rocbuild/data/*.toml') }}
          restore-keys: toolchains-
      - name: Let bwrap make its sandbox
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bin/test -m '(compiler or network or slow) and not engine' --durations 15

  example:
    uses: ./.github/workflows/wheels.yml
    with:
      engine: examples/tiny.toml
      archs: gfx906, gfx1100
