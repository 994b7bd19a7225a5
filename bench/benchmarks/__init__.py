"""One module for each question. To add one, write a `cases(settings)` and list it here."""

from bench.benchmarks import (
    caches,
    cold,
    daemons,
    decode,
    distance,
    idle,
    indexing,
    monitor,
    mount,
    s3,
    scale,
    shared,
    soak,
    tokens,
    transport,
    wan,
)

BENCHMARKS = (
    decode.cases,
    distance.cases,
    transport.cases,
    wan.cases,
    cold.cases,
    scale.cases,
    idle.cases,
    daemons.cases,
    monitor.cases,
    indexing.cases,
    tokens.cases,
    s3.cases,
    caches.cases,
    shared.cases,
    mount.cases,
    soak.cases,
)
