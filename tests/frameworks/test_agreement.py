"""Under the real torchrun, ranks read each sample once between them or get an error.

Run as a script, this file is one rank. One job goes through all the cases, so each must also leave
the ranks able to go on.
"""

import contextlib
import datetime
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import emlio
from emlio import _agreement, _liveness
from tests.support import launch
from tests.support.writers import write_numbered, write_tar, write_tfrecord

SAMPLES, RANKS = 48, 3
ALONE = "rank=0, world_size=1"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def make(source="data", batch_size=4, kind=emlio.Loader, **options):
    return kind(source, batch_size, emlio.Index(), **options)


def read(loader):
    return [index for batch in loader for index in batch.tolist()]


def given(rank):
    return {"rank": rank, "world_size": RANKS}


def grown(rank, name, /, **options):
    """Samples arrive after rank 0 has opened the folder."""
    if rank == 0:
        write_numbered(Path(name), SAMPLES)
        loader = make(name, **options)
        write_tfrecord(Path(name, "late.tfrecord"), [{"label": 0}] * 20)
    dist.barrier()
    return loader if rank == 0 else make(name, **options)


@case
def rank_0_reads_before_the_others_have_a_loader(rank):
    return read(make()) if rank == 0 else None


@case
def the_others_do_not_answer(rank):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_agreement, "_MIN_SILENCE", 0)
        patch.setattr(_liveness, "answer", lambda *_: None)
        return read(make(timeout=1)) if rank == 0 else None


@case
def samples_arrive(rank):
    return read(grown(rank, "growing"))


@case
def samples_arrive_with_given_ranks(rank):
    loader = grown(rank, "growing too", **given(rank))
    first = read(loader) if rank == 0 else None
    dist.barrier()
    return first or read(loader)


@case
def copies_differ(rank):
    """Each rank has one of its own, with the same names and sizes."""
    members = {f"{i:02}.jpg": bytes([rank == 2]) * 1000 for i in range(SAMPLES)}
    return read(make(write_tar(Path(f"copy{rank}/a.tar"), members)))


@case
def only_some_ranks_know_a_checksum(rank):
    loader = make()
    state = loader.state_dict()
    state["dataset"] |= {"checksum": "1f"} if rank else {}
    loader.state_dict = lambda: state
    return read(loader)


DIFFERENCES = {
    "seed": {"seed": 1},
    "shuffle": {"shuffle": "block"},
    "batch_size": {"batch_size": 2},
    "drop_last": {"drop_last": True},
    "samples_per_epoch": {"samples_per_epoch": 30},
    "repeats": {"repeats": 2},
    "weights": {"weights": [1] * SAMPLES},
    "partition": {"partition": "locality", "cache": emlio.Cache(peers=[])},
}
for name, options in DIFFERENCES.items():
    CASES[name] = lambda rank, options=options: read(make(**options if rank == 1 else {}))


@case
def another_split(rank):
    return read(make(emlio.open("data").split([0.75, 0.25], seed=rank)[0]))


@case
def one_rank_resumes(rank):
    loader = make(kind=emlio.torch.Loader)
    if rank == 0:
        loader.load_state_dict(loader.state_dict() | {"position": 12})
    return read(loader)


def looked_at(rank, /, **options):
    loader = make(**options)
    if rank == 0:
        next(iter(loader))
    dist.barrier()
    return loader


@case
def rank_0_looks(rank):
    return read(looked_at(rank, kind=emlio.dali.Loader))


@case
def rank_0_looks_and_all_set_the_epoch(rank):
    loader = looked_at(rank)
    loader.set_epoch(0)
    return read(loader)


@case
def rank_0_looks_at_stored_order(rank):
    return read(looked_at(rank, shuffle=False))


@case
def rank_0_peeks(rank):
    loader = make()
    if rank == 0:
        loader.peek()
        iter(loader)
    return read(loader)


@case
def rank_0_evaluates(rank):
    loader = make(shuffle=False, kind=emlio.torch.Loader)
    read(loader)  # all of them once, which does not excuse the second time
    return read(loader) if rank == 0 else None


@case
def the_last_rank_evaluates_one_batch(rank):
    return next(iter(make(batch_size=SAMPLES))) if rank == RANKS - 1 else None


@case
def rank_0_evaluates_while_the_others_train(rank):
    train = make()
    read(train)
    if rank == 0:
        with pytest.raises(ValueError, match=ALONE):
            read(make(shuffle=False))
    return read(train)


@case
def rank_0_evaluates_while_the_others_are_in_backward(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    try:
        return read(make()) if rank == 0 else None
    finally:
        model(torch.ones(1)).backward()


@case
def a_rank_is_slow(rank):
    loader = make(timeout=1)
    dist.monitored_barrier()  # which leaves rank 0 with the highest count of operations
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_agreement, "_MIN_SILENCE", 2)
        time.sleep(3 if rank == 0 else 0)
        return read(loader)


@case
def a_rank_waits_for_something_else(rank):
    store = dist.distributed_c10d._get_default_store()
    if rank != 0:
        while not store.check(["evaluated"]):
            time.sleep(0.02)
        return None
    limit = store.timeout
    store.set_timeout(datetime.timedelta(seconds=1))
    try:
        return read(make())
    finally:
        store.set_timeout(limit)
        store.set("evaluated", "1")


@case
def loaders_are_made_in_any_order_and_read_together(rank):
    loaders = {seed: make(seed=seed) for seed in ((1, 2, 3), (3, 2, 1), (2, 1))[rank]}
    return read(first for first, _ in zip(loaders[1], loaders[2], strict=True))


@case
def two_threads_read_equal_passes(rank):
    loaders = make(), make()
    time.sleep(0.2 if rank else 0)  # so that both of rank 0's are waiting
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(read, loaders)
    assert first == second
    return first


@case
def given_ranks_are_read_in_any_order_and_number(rank):
    for seed in range(1, 1 + rank):
        read(make(emlio.open("data").subset(range(10 * seed)), seed=seed, **given(rank)))
        assert len(read(make(rank=0, world_size=1))) == SAMPLES
    return read(make(**given(rank)))


def own_source(rank, name):
    """So that no other case's passes are counted with this one's."""
    if rank == 0:
        write_numbered(Path(name), SAMPLES)
    dist.barrier()
    return name


def after_rank_0(rank, work):
    first = work() if rank == 0 else None
    dist.barrier()
    return first or work()


@case
def given_ranks_have_their_own_seeds(rank):
    loader = make(own_source(rank, "seeds"), seed=rank, **given(rank))
    return after_rank_0(rank, lambda: read(loader))


@case
def given_rank_0_looks(rank):
    loader = looked_at(rank, source=own_source(rank, "look"), **given(rank))
    return after_rank_0(rank, lambda: read(loader))


@case
def given_rank_0_resumes(rank):
    loader = make(own_source(rank, "resume"), **given(rank))
    loader.load_state_dict(loader.state_dict() | {"position": 0 if rank else 12})
    return after_rank_0(rank, lambda: read(loader))


@case
def given_ranks_go_at_their_own_speed(rank):
    loader = make(own_source(rank, "speed"), **given(rank))
    if rank == 1:
        read(loader)
        loader.set_epoch(0)
    first, *_ = after_rank_0(rank, lambda: [read(loader) for _ in range(4 - rank)])
    return first


@case
def given_ranks_draw_by_weights_from_their_own_seeds(rank):
    source = own_source(rank, "draws")
    read(make(source, seed=rank, weights=[1] * SAMPLES, **given(rank)))
    return read(make(source, **given(rank)))


@case
def stored_order_has_any_seed(rank):
    return read(make(shuffle=False, seed=rank))


@case
def each_step_is_a_new_pass_and_seeds_differ(rank):
    loader = make(own_source(rank, "steps"), seed=rank)
    return after_rank_0(rank, lambda: read(next(iter(loader)) for _ in range(2)))


@case
def first_batches_are_taken_alone_and_together(rank):
    source = own_source(rank, "first")
    if rank == 0:
        next(iter(make(source, batch_size=2, seed=7)))
    loader = make(source)
    for _ in range(2 + rank):
        next(iter(loader))
    loader.set_epoch(0)
    return read(loader)


@case
def a_subgroup_reads(rank):
    group = dist.new_group([1, 2])
    return read(make(kind=emlio.torch.Loader, group=group)) if rank else []


@case
def a_subgroup_differs(rank):
    group = dist.new_group([1, 2])
    return read(make(kind=emlio.torch.Loader, group=group, seed=rank)) if rank else None


@case
def all_resume(rank):
    first, second = make(), make(batch_size=2)
    begun = next(iter(first)).tolist()
    second.load_state_dict(first.state_dict())
    return begun + read(second)


@case
def unordered_passes_are_left_early(rank):
    loader = make(ordered=False)
    next(iter(loader))
    return read(loader)


@case
def a_forked_child_leaves_the_store_alone(rank):
    if rank == 0:
        child = multiprocessing.get_context("fork").Process(target=lambda: read(make()))
        child.start()
        child.join()
        assert child.exitcode == 0
    return read(make())


@case
def steps_do_not_use_the_store(rank):
    batches = iter(make(batch_size=1))
    begun = read([next(batches), next(batches)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_agreement, "_torch_store", None)
        patch.setattr(emlio._loader, "_torch_store", None)
        return begun + read(batches)


def hurry():
    _agreement._ASK_SECONDS, _agreement._CONFIRM_SECONDS, _liveness._PAUSE = 0.03, 0.2, 0.03


def be_a_rank():
    dist.init_process_group("gloo")
    rank, results = dist.get_rank(), {}
    for name, function in CASES.items():
        try:
            results[name] = function(rank)
        except ValueError as error:
            results[name] = str(error)
        dist.barrier()
    loader = make()
    read(loader)
    dist.destroy_process_group()
    for late in loader, make():
        with pytest.raises(ValueError, match=f"destroyed.*{ALONE}"):
            read(late)
    assert len(read(make(**given(rank)))) == SAMPLES // RANKS
    Path(f"{rank}.json").write_text(json.dumps(results))


def be_restarted():
    """As torchrun's agents do, this keeps the store while ranks die and start again."""
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)

    def rank_of(attempt, rank, script):
        own = dist.TCPStore("127.0.0.1", store.port)
        # Gloo's own addresses are kept apart, since it does not always survive old ones.
        dist.init_process_group(
            "gloo", store=dist.PrefixStore(attempt, own), rank=rank, world_size=2
        )
        emlio._torch_store.current = lambda: own
        result = script(rank)
        Path(f"{attempt}.{rank}.json").write_text(json.dumps(result))
        dist.barrier()

    def cached():
        return emlio.Loader("data", 4, (emlio.Index(), emlio.Record()), cache=emlio.Cache())

    def die_waiting(rank):
        loader = cached()
        if rank == 0:
            with contextlib.suppress(ValueError):
                list(loader)

    def train(rank):
        read(make(seed=attempt, rank=rank, world_size=2))
        time.sleep(0.3 if rank == 0 else 0)  # so that rank 1 finds what the dead rank 0 left
        with cached() as loader:
            share = read(index for index, _ in loader)
            for _ in range(3):
                loader._rendezvous._due_at = 0
                list(loader)
            dist.barrier()
            return share, loader._rendezvous._peers, loader.stats()["bytes_from"]["peer"]

    for attempt, script in enumerate([die_waiting, train, train]):
        ranks = [
            multiprocessing.get_context("fork").Process(
                target=rank_of, args=(str(attempt), rank, script)
            )
            for rank in range(2)
        ]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
            assert rank.exitcode == 0


def run(ranks, folder, role):
    write_numbered(folder / "data", SAMPLES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMLIO_INDEX_DIR", str(folder / "index"))
        patch.setitem(launch.ENVIRONMENT, "PYTHONPATH", ":".join(sys.path))
        launch.run(ranks, __file__, folder, role)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, warm_python):
    """For each case, what each rank read or the text of its error."""
    folder = tmp_path_factory.mktemp("job")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "PYTHON", warm_python)
        run(RANKS, folder, "be_a_rank")
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(RANKS)]
    return {name: [results[name] for results in ranks] for name in CASES}


@pytest.mark.parametrize(
    ("name", "naming"),
    [
        ("samples_arrive", "dataset.samples=68"),
        ("copies_differ", "dataset.sampled="),
        ("another_split", "choice.samples="),
        ("one_rank_resumes", "position=12"),
        ("rank_0_looks", "loader.peek()"),
        *((name, f"{name}=") for name in DIFFERENCES),
    ],
)
def test_every_rank_is_told_what_differs(outcome, name, naming):
    for result in outcome[name]:
        assert "not reading the same pass" in result
        assert naming in result


def test_only_those_who_share_a_pass_are_compared(outcome):
    outside, *members = outcome["a_subgroup_differs"]
    assert outside is None
    assert all("seed=1" in result and "seed=2" in result for result in members)


@pytest.mark.parametrize(
    ("name", "naming"),
    [
        ("samples_arrive_with_given_ranks", "dataset.samples=68"),
        ("given_ranks_have_their_own_seeds", "rank 0 has seed=0"),
        ("given_rank_0_looks", "rank 0 has epoch=1"),
        ("given_rank_0_resumes", "rank 0 has position=12"),
        ("each_step_is_a_new_pass_and_seeds_differ", "rank 0 has seed=0"),
    ],
)
def test_ranks_that_wait_for_nobody_are_still_compared(outcome, name, naming):
    _, *later = outcome[name]
    assert all(naming in result for result in later), later


@pytest.mark.parametrize(
    ("name", "rank", "cause"),
    [
        ("rank_0_reads_before_the_others_have_a_loader", 0, "collective"),
        ("the_others_do_not_answer", 0, "no sign"),
        ("rank_0_evaluates", 0, "collective"),
        ("the_last_rank_evaluates_one_batch", RANKS - 1, "collective"),
        ("rank_0_evaluates_while_the_others_are_in_backward", 0, "collective"),
        ("a_rank_waits_for_something_else", 0, "has not come"),
    ],
)
def test_a_rank_that_reads_alone_is_told_how_to(outcome, name, rank, cause):
    assert ALONE in outcome[name][rank]
    assert cause in outcome[name][rank]


@pytest.mark.parametrize(
    "name",
    [
        "rank_0_looks_and_all_set_the_epoch",
        "rank_0_looks_at_stored_order",
        "rank_0_peeks",
        "only_some_ranks_know_a_checksum",
        "rank_0_evaluates_while_the_others_train",
        "a_rank_is_slow",
        "loaders_are_made_in_any_order_and_read_together",
        "given_ranks_are_read_in_any_order_and_number",
        "given_ranks_go_at_their_own_speed",
        "given_ranks_draw_by_weights_from_their_own_seeds",
        "stored_order_has_any_seed",
        "first_batches_are_taken_alone_and_together",
        "two_threads_read_equal_passes",
        "a_subgroup_reads",
        "all_resume",
        "unordered_passes_are_left_early",
        "a_forked_child_leaves_the_store_alone",
        "steps_do_not_use_the_store",
    ],
)
def test_ordinary_programs_read_each_sample_once(outcome, name):
    assert all(isinstance(share, list) for share in outcome[name]), outcome[name]
    assert sorted(index for share in outcome[name] for index in share) == list(range(SAMPLES))


def test_what_dead_ranks_left_in_the_store_misleads_nobody(tmp_path):
    run(None, tmp_path, "be_restarted")
    for attempt in 1, 2:
        ranks = [json.loads((tmp_path / f"{attempt}.{rank}.json").read_text()) for rank in (0, 1)]
        shares, peers, from_peers = zip(*ranks, strict=True)
        assert sorted(shares[0] + shares[1]) == list(range(SAMPLES))
        assert peers[0] == peers[1] and len(peers[0]) == 2
    assert sum(from_peers) > 0


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    hurry()
    globals()[sys.argv[2]]()
