"""The receiving end of `emlio push`. Epochs and senders are kept by the C library."""

import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from . import _native, _options
from ._events import Reporter
from ._layout import Fields, Layout
from ._mixup import MixUpCutMix
from ._pass import Pass
from .energy import Attachment, Energy


class _Info(NamedTuple):
    epochs: int
    steps: int
    batch_size: int
    classes: list[str]


class Receiver:
    """Yields what `emlio push` sends, as NumPy arrays shaped like `fields`: one epoch a pass.

    It listens at once. len(), `epochs`, `batch_size` and `classes` wait until every sender has
    begun. There is no resume; emlio.Loader with a daemon has that.

    Args:
        endpoint: "tcp://HOST:PORT". The host may be *; port 0 or * picks one.
        fields: a field, or a tuple, list or dict of them.
        senders: how many `emlio push` commands list this receiver.
        batch_augment: as for emlio.Loader.
        threads: for decoding; by default this rank's share of the usable CPUs.
        prefetch_bytes: a cap on bytes taken in and not yet delivered, such as "256M".
        timeout: seconds of waiting in which nothing comes, before SourceError.
        energy: a Monitor, or a sink for one of the receiver's own, to log epochs and batches to.
        token: only its holders may send, and they encrypt with it; by default $EMLIO_TOKEN.
            Without one, the endpoint must be loopback, and only this user and root may send.
        allow_anonymous: lets anyone send, with no token.
        plaintext: lets a token's holder send unencrypted, if it has --plaintext too; by default,
            if $EMLIO_PLAINTEXT is 1.
    """

    def __init__(
        self,
        endpoint: str,
        fields: Fields,
        *,
        senders: int = _options.SENDERS,
        batch_augment: MixUpCutMix | None = None,
        threads: int | None = None,
        prefetch_bytes: int | str | None = None,
        timeout: float = _options.RECEIVER_TIMEOUT,
        energy: Energy = None,
        token: str | None = None,
        allow_anonymous: bool = False,
        plaintext: bool | None = None,
    ) -> None:
        if not isinstance(endpoint, str):
            raise ValueError(f"an endpoint must be tcp://HOST:PORT, not {endpoint!r}")
        self._layout = Layout(fields, batch_augment)
        options = _options.encode(
            senders=senders, timeout=timeout, allow_anonymous=_options.flag(allow_anonymous)
        ) + _options.encode_given(
            threads=threads,
            prefetch_bytes=prefetch_bytes,
            token=token,
            plaintext=None if plaintext is None else _options.flag(plaintext),
        )
        self._handle = _native.Receiver(endpoint, self._layout.specs, options)
        self._energy = Attachment(energy)
        self._energy.attach(self._handle)
        self._endpoint = self._handle.endpoint()
        self._info: _Info | None = None
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._running: object = None  # the pass_id of the one iterator that may go on

    @property
    def endpoint(self) -> str:
        """Where it listens, with the port that was bound."""
        return self._endpoint

    @property
    def epochs(self) -> int:
        """How many passes the senders provide for. One more raises Error."""
        return self._describe().epochs

    @property
    def batch_size(self) -> int:
        """The largest of the senders'."""
        return self._describe().batch_size

    @property
    def classes(self) -> list[str]:
        """The class folders of all senders, in the order of their labels."""
        return list(self._describe().classes)

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass; of the coming one after its end."""
        with self._locked():
            return self._handle.position()[0]

    @property
    def step(self) -> int:
        """How many batches of that epoch have been delivered."""
        with self._locked():
            return self._handle.position()[1]

    def __iter__(self) -> Iterator[Any]:
        """An iterator that does nothing until its first next(), which begins a pass."""
        return Pass(self._next)

    def __len__(self) -> int:
        """The batches of an epoch, from all senders together."""
        return self._describe().steps

    def __bool__(self) -> bool:
        return True  # without this, `if receiver:` would wait for the senders by calling len()

    def __repr__(self) -> str:
        return f"<emlio.Receiver on {self._endpoint}>"

    def close(self) -> None:
        """Stops and frees everything but delivered batches. A waiting next() raises Error."""
        self._handle.close()
        self._energy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _locked(self) -> "threading.RLock":
        # A fork copies the lock but not the thread that may hold it.
        if os.getpid() != self._pid:
            raise _native.Error("a receiver cannot be used after fork: use it where it was made")
        return self._lock

    def _describe(self) -> _Info:
        if self._info is None:
            with self._locked(), Reporter() as report:
                self._info = _Info(*self._handle.describe(report))
        return self._info

    def _next(self, iterator: Pass) -> Any:
        with self._locked(), Reporter() as report:
            if iterator.pass_id is None:
                self._handle.end_pass()
                iterator.pass_id = self._running = object()
            if iterator.pass_id is not self._running:
                raise StopIteration
            columns = self._handle.next(report)
            if columns is None:
                self._running = None
                raise StopIteration
        return self._layout.arrange(columns)
