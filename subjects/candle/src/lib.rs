//! The checks on candle are in `tests/`.
