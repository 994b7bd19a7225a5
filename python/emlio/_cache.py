"""The settings of a loader's cache."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from . import _options
from ._dataset import Path


@dataclass(frozen=True)
class Cache:
    """Keeps samples, so that storage serves each once however many epochs and ranks there are.

    It only holds settings: each loader that is given it has RAM of its own.

    Args:
        ram: the limit for each rank, in bytes or as text such as "8G". 0 or None for no RAM.
        dir: a folder on a local disk, which the node's ranks and jobs share.
        disk: that folder's limit; by default half of the space that there is for it.
        peers: every rank's "host:port", in order of rank. Under torch.distributed the ranks find
            each other without it; an empty list stops that.
        epochs: how many the job has. Without it, the cache plans for the next 16.
        secret: what listed peers prove to each other; by default the loader's token.
        tls: whether peers encrypt. By default they do if a source is emlios://, and otherwise
            beyond loopback, unless both loaders have plaintext=True.
    """

    ram: int | str | None = "8G"
    dir: Path | None = None
    disk: int | str | None = None
    peers: Sequence[str] | None = None
    epochs: int | None = None
    _: KW_ONLY
    secret: str | None = field(default=None, repr=False)
    tls: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.peers, str | bytes):
            raise ValueError(f"peers must be a list of 'host:port', not {self.peers!r}")
        if self.peers is not None:
            object.__setattr__(self, "peers", tuple(self.peers))


def cache_options(cache: Cache | None, token: str | None) -> tuple[bytes, ...]:
    if cache is None:
        return ()
    if not isinstance(cache, Cache):
        raise ValueError(f"cache must be an emlio.Cache, not {cache!r:.80}")
    options = _options.encode_given(
        cache_ram=0 if cache.ram is None else cache.ram,
        cache_dir=cache.dir,
        cache_disk=cache.disk,
        cache_epochs=cache.epochs,
        cache_secret=cache.secret or token,
        cache_tls=None if cache.tls is None else _options.flag(cache.tls),
    )
    return options + tuple(_options.encode(cache_peer=peer)[0] for peer in cache.peers or ())
