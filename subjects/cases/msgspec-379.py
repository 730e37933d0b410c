# https://github.com/msgspec/msgspec/issues/379
# bad: msgspec==0.14.1
# good: msgspec==0.14.2
# python: 3.11
# culprit: the msgpack decoder leaks a reference for each variable-length tuple of over 16 items
import msgspec

wire = msgspec.msgpack.encode([n / 4 for n in range(24)])
readings = msgspec.msgpack.Decoder(tuple[float, ...])


def step(i):
    readings.decode(wire)
