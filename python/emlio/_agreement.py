"""Makes sure that the ranks of a torch.distributed job are sharing out the same pass.

They meet once in each pass, at a key of the store that is a digest of the pass's description. So
nothing depends on the order in which loaders were made, and ranks that differ never meet. The first
rank posts a new token there, the others count themselves under it, and the first declares them
complete. What processes left there before a restart can therefore complete nothing.

While a rank waits it watches the next one. If some ranks are at a meeting and some are not, one of
those that are there is watching one that is not.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import _liveness, _torch_store
from ._native import Error

_MIN_PAUSE, _MAX_PAUSE = 0.0005, 0.2
_ASK_SECONDS = 0.5  # between questions to the next rank
_CONFIRM_SECONDS = 2.0  # for which it must be seen to be held up elsewhere
_MIN_SILENCE = 30.0
_LINGER_SECONDS = 5.0

_ALONE = "To read everything on one rank, make its loader with rank=0, world_size=1."
_ADVICE = {
    "dataset": "Let the data stop changing before the job opens it, and give all ranks the same.",
    "seed": "Give all ranks one seed: each still gets its own samples, crops and flips.",
    "epoch": "Any pass that is begun, as by next(iter(loader)), uses up an epoch: look at a batch "
    "with loader.peek(), and call set_epoch or load_state_dict on all ranks alike.",
    "position": "Load the same state on all ranks.",
}

# What a saved state always says of its dataset. The rest, such as a checksum, may not be known yet.
_ALWAYS_KNOWN = ("samples", "shards", "bytes", "fingerprint")
_AGREED = "agreed"

_numbers: dict[str, dict[str, int]] = {}  # for each series, its members in order


class Agreement:
    """One loader's meetings with the loaders of `members`, which are ranks of the whole job."""

    def __init__(self, members: Sequence[int], timeout: float) -> None:
        self._members = members
        self._silence = max(timeout, _MIN_SILENCE)
        self._joined: dict[str, str] = {}  # for a retry: by key, the token that has counted us
        self._has_met = False

    def reach(self, description: Mapping[str, Any], meanwhile: Callable[[], None]) -> None:
        """Returns once all members have called it with this description, or raises ValueError."""
        members, rank = _torch_store.digest(list(self._members)), _torch_store.own_rank()
        content = dict(description["dataset"])
        description = {**description, "dataset": {key: content.pop(key) for key in _ALWAYS_KNOWN}}
        key = f"emlio/pass/{_torch_store.digest([members, description])}"
        wait = {"members": members, "pass": description, "has_met": self._has_met}
        _liveness.start()
        while _liveness.waits.setdefault(key, wait) is not wait:  # another thread's equal pass
            meanwhile()
            time.sleep(10 * _MIN_PAUSE)
        try:
            following = self._members[(self._members.index(rank) + 1) % len(self._members)]
            watch = _Watch(key, wait, following, self._silence)
            take_part = self._lead if rank == self._members[0] else self._follow
            began_at = time.monotonic()
            for _ in take_part(key, content):
                meanwhile()
                watch.check(waited := time.monotonic() - began_at)
                time.sleep(min(_MIN_PAUSE + waited / 20, _MAX_PAUSE))
        except (OSError, RuntimeError) as error:
            raise Error(f"this rank cannot reach the others: {error}. {_ALONE}") from error
        finally:
            _liveness.waits.pop(key, None)
        self._has_met = True

    def _lead(self, key: str, content: Mapping[str, Any]) -> Iterator[None]:
        token, others = f"emlio/token/{secrets.token_hex(12)}", len(self._members) - 1
        _compare(token, {"dataset": content})
        _torch_store.current().set(key, token)
        while int(_torch_store.read(token) or 0) < others:
            yield
        verdict = _torch_store.read(f"{token}/objection") or _AGREED
        _torch_store.current().set(f"{token}/verdict", verdict)
        # This process may be the store's host, and about to end.
        deadline = time.monotonic() + _LINGER_SECONDS
        while int(_torch_store.read(token)) < 2 * others and time.monotonic() < deadline:
            time.sleep(2 * _MIN_PAUSE)
        if verdict != _AGREED:
            raise ValueError(verdict)

    def _follow(self, key: str, content: Mapping[str, Any]) -> Iterator[None]:
        while True:
            token, joined = _torch_store.read(key), self._joined.get(key, "")
            if joined and (verdict := _torch_store.read(f"{joined}/verdict")):
                break
            if token not in ("", joined) and not _torch_store.read(f"{token}/verdict"):
                if objection := _compare(token, {"dataset": content}):
                    _torch_store.current().set(f"{token}/objection", objection)
                self._joined = {key: token}
                _torch_store.current().add(token, 1)
            yield
        self._joined = {}
        with contextlib.suppress(*_torch_store.FAILURES):
            _torch_store.current().add(joined, 1)
        if verdict != _AGREED:
            raise ValueError(verdict)


class _Watch:
    """Finds out whether a rank will never come to a meeting. Times count from the wait's start."""

    def __init__(self, key: str, wait: Mapping[str, Any], rank: int, silence: float) -> None:
        self._key, self._wait, self._rank, self._silence = key, wait, rank, silence
        self._old_refusal = _torch_store.read(f"{key}/refusal")
        self._question = 0
        self._due_at = _ASK_SECONDS
        self._silent_for = self._suspected_at = 0.0
        self._difference = ""  # from where the rank was last seen waiting
        self._suspicion: tuple[str, list[str]] | None = None

    def check(self, now: float) -> None:
        if now < self._due_at:
            return
        # If this process was suspended, the other probably was too.
        self._silent_for += _ASK_SECONDS + min(now - self._due_at, _ASK_SECONDS)
        self._due_at = now + _ASK_SECONDS
        if (refusal := _torch_store.read(f"{self._key}/refusal")) != self._old_refusal:
            raise ValueError(refusal.partition(" ")[2])
        if self._question and (status := _liveness.answer(self._rank, self._question)):
            self._question, self._silent_for = 0, 0.0
            self._consider(status, now)
        elif self._silent_for > self._silence:
            self._refuse(
                self._absence(f"has given no sign for {self._silence:g} s")
                + " If that rank is only slow to start, raise `timeout`."
            )
        if now > (limit := _torch_store.current().timeout.total_seconds()):
            self._refuse(self._absence(f"has not come in the process group's {limit:g} s"))
        self._question = self._question or _liveness.ask(self._rank)

    def _consider(self, status: dict[str, Any], now: float) -> None:
        suspicion = self._suspect(status)
        if suspicion != self._suspicion:
            self._suspicion, self._suspected_at = suspicion, now
        elif suspicion is not None and now - self._suspected_at >= _CONFIRM_SECONDS:
            self._refuse(suspicion[0], *suspicion[1])

    def _suspect(self, status: dict[str, Any]) -> tuple[str, list[str]] | None:
        """What holds the rank up for good, and the other meetings that must fail with this one."""
        if self._key in status["waits"]:
            return None
        for key, theirs in status["waits"].items():
            if theirs["members"] != self._wait["members"]:
                continue
            if self._wait["has_met"] and not theirs["has_met"]:
                return None  # that rank's new loader is the one to be refused
            self._difference = _difference(self._wait["pass"], theirs["pass"], self._rank)
            return self._difference, [key] if self._wait["has_met"] == theirs["has_met"] else []
        if _liveness.is_in_a_collective_without_us(status):
            return self._absence("has gone on to a collective, such as a barrier, without it"), []
        return None

    def _absence(self, what: str) -> str:
        if self._difference:  # a third rank has refused that meeting first
            return self._difference
        advice = f" {_ADVICE['epoch']}" if self._wait["pass"].get("epoch") else ""
        return (
            f"rank {_torch_store.own_rank()} is reading its share of a pass, but rank {self._rank} "
            f"{what}, so the other shares would not be read. {_ALONE}{advice}"
        )

    def _refuse(self, message: str, *others: str) -> None:
        for key in self._key, *others:
            _torch_store.current().set(f"{key}/refusal", f"{secrets.token_hex(8)} {message}")
        raise ValueError(message)


def compare_without_waiting(
    scope: Any, source: Sequence[bytes], samples: int, description: Mapping[str, Any]
) -> None:
    """For passes that ranks need not make in step. Whichever rank comes later gets the error.

    The n-th content that a rank finds in a source must be the others' n-th. So must its n-th pass
    among those over as many of its samples, in the same kind of order.
    """
    place = [scope, [part.hex() for part in source]]
    plan = dict(description)
    dataset = plan.pop("dataset")
    try:
        key = _numbered(place, dataset | {"checksum": None})  # which may become known later
        objection = _compare(key, {"dataset": dataset}, _torch_store.started_at)
        key = _numbered([place, samples, plan["shuffle"]], plan)
        # As text, since a part that one rank lacks is a difference too.
        choice = json.dumps(plan.pop("choice", {}), sort_keys=True)
        objection = objection or _compare(key, plan | {"choice": choice}, _torch_store.started_at)
    except (OSError, RuntimeError):
        return  # the store's host has finished, and this rank may go on without it
    if objection:
        raise ValueError(objection)


def _numbered(series: Any, member: Any) -> str:
    """The store's key for a member, by how many others this process had seen before it."""
    name = _torch_store.digest(series)
    numbers = _numbers.setdefault(name, {})
    return f"emlio/series/{name}/{numbers.setdefault(_torch_store.digest(member), len(numbers))}"


def _compare(key: str, facts: Mapping[str, Any], since: float = 0) -> str | None:
    """The first rank to state a fact under `key`, since that time, sets it for the others."""
    for name, value in _flatten(facts):
        ours, stated = json.dumps([_torch_store.own_rank(), value, time.time()]), ""
        while True:
            stated = _torch_store.current().compare_set(f"{key}/fact/{name}", stated, ours).decode()
            rank, theirs, stated_at = json.loads(stated)
            if stated == ours or stated_at >= since:
                break
        if theirs != value:
            return _difference({name: value}, {name: theirs}, rank)
    return None


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any], rank: int) -> str:
    here, there = dict(_flatten(ours)), dict(_flatten(theirs))
    names = [name for name in here | there if here.get(name) != there.get(name)]
    advice = [text for topic, text in _ADVICE.items() if any(n.startswith(topic) for n in names)]

    def facts(values: Mapping[str, Any]) -> str:
        return ", ".join(f"{name}={values.get(name)}" for name in names)

    return (
        "the ranks are not reading the same pass, so samples would be lost and repeated: rank "
        f"{_torch_store.own_rank()} has {facts(here)}, but rank {rank} has {facts(there)}. "
    ) + " ".join([*advice[:1], _ALONE])


def _flatten(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
