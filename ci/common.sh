# shellcheck shell=sh disable=SC2034 # The scripts that source this read the variables.
# What the scripts in ci/ share. Sourcing it changes to the repository's root.
cd "$(dirname "$0")/.." || exit
root=$PWD
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
failed=

stop() { echo "error: $*" >&2 && exit 2; }
unknown_argument() { stop "unknown argument \`$1\`; see the top of $0"; }

# Sets $work to a folder that is removed on exit.
make_work_folder() {
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
}

# Installs packages from conda-forge in the new folder $1. Its `--quiet` would hide errors too.
conda_create() { micromamba create --yes --override-channels --channel conda-forge --prefix "$@" >/dev/null; }

# Records a failure for `finish`, so that later parts still run.
fail() {
    failed="$failed
  $*"
}
# Runs a command, and prints its result and time.
attempt() {
    echo "== $*"
    attempt_began=$(date +%s) attempt_result=passed
    "$@" || { attempt_result=FAILED && fail "$*"; }
    echo "== $attempt_result in $(($(date +%s) - attempt_began)) s: $*"
}
finish() {
    [ -z "$failed" ] || { echo "failed:$failed" && exit 1; }
    echo passed
}

# Builds the one test executable that the arguments of `cargo test` select, and prints its path.
test_executable() {
    cargo test --locked --no-run "$@" 2>&1 | sed -n 's/.*Executable.*(\(.*\))$/\1/p'
}

# Runs the one ignored unit test of the package $1 that matches $2. The exit code of `cargo test`
# would not do, as it is also 0 when no test matches.
run_ignored_test() {
    cargo test --locked --package "$1" --lib -- --ignored --nocapture "$2" >"$work/output" 2>&1 || true
    cat "$work/output"
    grep -q "^test result: ok. 1 passed" "$work/output"
}
