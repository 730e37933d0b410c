FROM gcr.io/oss-fuzz-base/base-builder-rust
COPY . $SRC/leakgate
WORKDIR $SRC/leakgate
COPY .clusterfuzzlite/build.sh $SRC/
