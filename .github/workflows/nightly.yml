name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v6
      # `ci/outside-cuda` installs nvcc with it, and `ci/torch` PyTorch's releases.
      - uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      # `ci/reports` opens heap profiles in Valgrind's viewer, and heaptrack is a peer. `ci/watch` runs the rest.
      # The image has Chromium, Java and Node.js.
      - run: sudo apt-get update && sudo apt-get install --yes heaptrack valgrind nginx redis-server sqlite3 wrk
      # A cache entry never changes, so each run saves a new one and starts from the latest.
      - uses: actions/cache/restore@v5
        with:
          path: fuzz/corpus
          key: corpus-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: corpus-${{ matrix.shard }}-
      # With the run's number as the seed, shards that start on either side of midnight agree.
      - run: ci/nightly --shard "$SHARD" --minutes 60
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          LEAKGATE_SEED: ${{ github.run_id }}
      - uses: actions/cache/save@v5
        if: always()
        with:
          path: fuzz/corpus
          key: corpus-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: findings-${{ matrix.shard }}
          path: |
            findings
            report
            fuzz/artifacts
