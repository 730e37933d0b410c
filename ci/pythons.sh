# shellcheck shell=sh disable=SC2154 # common.sh sets $root and $target.
# Installs interpreters under the target folder, with micromamba and pip.

from_conda() { conda_create "$folder" pip "$@"; }
from_pypi() { "$python" -m pip install --quiet "$@"; }
# Installs this checkout's package, with these options of pip. It shares the release build of the command.
from_checkout() { CARGO_TARGET_DIR=$target from_pypi "$@" "$root/python"; }

# Sets $python to an interpreter that has the release $1 of PyTorch, or to a bare one for `python3.N`.
# `cuda` is the CUDA wheel of 2.16.0, without NVIDIA's libraries.
use() {
    folder=$target/torch-$1
    python=$folder/bin/python
    [ ! -e "$folder/installed" ] || return 0
    case $1 in
    1.12.1) from_conda python=3.10 && from_pypi torch==1.12.1 'numpy==1.23.*' ;;
    2.1.2) from_conda python=3.11 pytorch-cpu=2.1.2 'numpy<2' ;;
    2.9.1) from_conda python=3.12 pytorch-cpu=2.9.1 numpy ;;
    2.13.0) from_conda python=3.12 'pytorch=2.13.0=cpu_generic*' numpy && from_pypi transformers pytest ;;
    cuda)
        python3 -m venv --clear "$folder" &&
            from_pypi filelock fsspec jinja2 networkx numpy setuptools sympy typing-extensions &&
            from_pypi --no-deps --no-compile torch==2.16.0
        ;;
    python3.*) from_conda "python=${1#python}" ;;
    newest) python3 -m venv "$folder" && from_pypi --upgrade torch numpy ;;
    esac || exit 3
    [ "$1" = newest ] || touch "$folder/installed"
}
