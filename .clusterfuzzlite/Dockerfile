FROM gcr.io/oss-fuzz-base/base-builder-rust
# The image pins a nightly that is older than our `rust-version`, and picks it by this variable.
ENV RUSTUP_TOOLCHAIN=nightly
RUN rustup toolchain install nightly --profile minimal --component rust-src
COPY . $SRC/leakgate
WORKDIR $SRC/leakgate
COPY .clusterfuzzlite/build.sh $SRC/
