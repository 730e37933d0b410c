name: NAME_OF_WORKFLOW

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash
    working-directory: FOLDER_OF_CRATE

jobs:
  leaks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - name: Get the newest Rust
        run: rustup update stable --no-self-update
      - name: Check the crate's loops
        run: LEAKGATE_REPORT="$RUNNER_TEMP/report/tests" cargo test --test leakgate
      # A dependency by path must lie inside this repository.
      - name: Install the command from the crate's own dependency
        if: ${{ !cancelled() }}
        run: |
          manifest=$(cargo metadata --format-version 1 | jq -r '.packages[] | select(.name == "leakgate") | .manifest_path')
          cargo install --locked --path "$(dirname "$manifest")" --target-dir "$RUNNER_TEMP/target"
      # This runs them on the embedded engine. For PyTorch or NumPy, install it and add a step with
      # `leakgate gate --subject torch`, and one with `leakgate fuzz --subject torch --time 10m`.
      - name: Replay the regressions
        if: ${{ !cancelled() }}
        run: leakgate gate --profile nightly --report "$RUNNER_TEMP/report/gate"
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: leakgate-report
          path: ${{ runner.temp }}/report
