#!/bin/bash
# Builds the fuzz targets into $OUT, for ClusterFuzzLite and OSS-Fuzz. It runs in the repository's
# root, and takes any further options for `cargo fuzz build`.
set -euo pipefail

cargo fuzz build --release --debug-assertions "$@"
host=$(rustc -vV | sed -n 's/^host: //p')
for source in fuzz/fuzz_targets/*.rs; do
    target=$(basename "$source" .rs)
    cp "${CARGO_TARGET_DIR:-fuzz/target}/$host/release/$target" "$OUT/"
    # The generator reads a few hundred choices, and short inputs make trivial programs.
    printf '[libfuzzer]\nmax_len = 1024\nlen_control = 0\n' >"$OUT/$target.options"
done
python3 -m zipfile -c "$OUT/parse_seed_corpus.zip" regressions/*.leak
