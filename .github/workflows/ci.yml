name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      level:
        description: The test level
        type: choice
        options: ["1", "2", "3"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  LEVEL: ${{ inputs.level || (github.event_name == 'schedule' && 3) || (github.event_name == 'pull_request' && 2) || 1 }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: .ci/run

  build:
    # A GH200 or a GB200 has an Arm CPU.
    strategy:
      matrix:
        host: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.host }}
    # The binary runs only where the C library is at least as new as this image's.
    container: rust:1.95-bullseye
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v6
      - run: cargo build --release --locked
      - id: plan
        name: List the jobs
        env:
          # A job waits for a machine with its labels, so the repository says which runners it has.
          # Code from a fork never reaches those machines.
          RUNNERS: ${{ !github.event.pull_request.head.repo.fork && vars.TE_CHECK_RUNNERS || 'linux-cpu' }}
        run: |
          matrix=$(target/release/te-check matrix --level "$LEVEL" --runner "$RUNNERS")
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v6
        with:
          name: te-check-${{ runner.arch }}
          path: target/release/te-check

  run:
    name: ${{ matrix.name }}
    needs: build
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.build.outputs.matrix) }}
    runs-on: ${{ matrix.labels }}
    timeout-minutes: 120
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: te-check-${{ runner.arch }}
      - name: Run
        env:
          RUNNER: ${{ matrix.runner }}
          SHARD: ${{ matrix.shard }}
        # With exec, the signal of a cancelled job reaches te-check, which then writes its reports.
        run: |
          rm -rf results
          chmod +x te-check
          exec ./te-check run --level "$LEVEL" --runner "$RUNNER" --shard "$SHARD" --out results
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: results-${{ matrix.name }}
          path: results
          overwrite: true

  merge:
    needs: [build, run]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: te-check-${{ runner.arch }}
      - uses: actions/download-artifact@v7
        with:
          pattern: results-*
          path: parts
      - name: Merge
        env:
          EXPECTED: ${{ join(fromJSON(needs.build.outputs.matrix).include.*.runner, ',') }}
        run: |
          chmod +x te-check
          ./te-check merge parts --out merged --expect "$EXPECTED"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: merged
          path: merged
          overwrite: true
