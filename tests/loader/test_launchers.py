"""Ranks, threads and addresses, from the variables that each launcher sets."""

import os
import socket
import subprocess

import pytest

import emlio
from emlio import _rendezvous
from tests.support.writers import write_numbered

SAMPLES = 48
STEP = "SLURM_STEP_NUM_TASKS=8 SLURM_PROCID=0"
TERMINAL = f"{STEP} SLURM_PTY_PORT=40405"
PROXY = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1"  # mpiexec starts one on each node, through srun


@pytest.fixture
def launched(monkeypatch):
    def set_variables(variables):
        for word in variables.split():
            monkeypatch.setenv(*word.split("="))

    return set_variables


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), SAMPLES)


def read(source, **ranks):
    with emlio.Loader(source, 2, emlio.Index(), **ranks) as loader:
        return [index for batch in loader for index in batch.tolist()]


@pytest.mark.parametrize(
    ("variables", "rank", "world_size"),
    [
        (TERMINAL, 0, 1),
        (f"{TERMINAL} PMI_RANK=0 PMI_SIZE=8", 0, 1),  # where pmi2 is srun's default
        (f"{TERMINAL} SLURM_PROCID=3", 3, 8),
        (f"{TERMINAL} RANK=1 WORLD_SIZE=2", 1, 2),
        (f"{TERMINAL} PMI_RANK=0 PMI_SIZE=8 MPI_LOCALNRANKS=8", 0, 8),
        (f"{STEP} PMI_RANK=0 PMI_SIZE=8", 0, 8),
        ("PMI_RANK=2 PMI_SIZE=4", 2, 4),
        (f"{PROXY} PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=2", 3, 4),
        (f"{PROXY} MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=4", 2, 4),
        ("PMI_RANK=1 PMI_SIZE=2 RANK=5 WORLD_SIZE=6", 5, 6),
        ("WORLD_SIZE=4 NODE_RANK=0 LOCAL_RANK=1", 1, 4),  # Lightning
    ],
)
def test_the_innermost_launcher_gives_the_ranks(source, launched, variables, rank, world_size):
    launched(variables)
    assert read(source) == read(source, rank=rank, world_size=world_size)


@pytest.mark.parametrize(
    "variables", ["WORLD_SIZE=4 NODE_RANK=1 LOCAL_RANK=1", "PMI_SIZE=4", "PMI_SIZE=4 PMI_RANK=4"]
)
def test_a_rank_that_cannot_be_told_is_an_error(source, launched, variables):
    launched(variables)
    with pytest.raises(ValueError, match="RANK"):
        read(source)


@pytest.mark.parametrize("has_terminal", [True, False], ids=["the shell", "srun from the shell"])
def test_a_step_started_from_slurms_terminal_has_ranks_again(source, launched, has_terminal):
    ends = os.openpty() if has_terminal else os.pipe()
    with subprocess.Popen(["sleep", "60"], stdin=ends[has_terminal]) as task:
        try:
            launched(f"{TERMINAL} SLURM_TASK_PID={task.pid}")
            assert len(read(source)) == (SAMPLES if has_terminal else SAMPLES // 8)
        finally:
            task.kill()
            for end in ends:
                os.close(end)


def test_a_program_that_is_itself_the_task_with_the_terminal_must_say(source, launched):
    launched(f"{TERMINAL} SLURM_TASK_PID={os.getpid()}")
    ends = *os.openpty(), os.dup(0)
    try:
        os.dup2(ends[1], 0)
        with pytest.raises(ValueError, match=r"rank=0, world_size=1 .* --pty"):
            read(source)
    finally:
        os.dup2(ends[2], 0)
        for end in ends:
            os.close(end)


def threads(loader):
    len(loader)
    return loader.stats()["threads"]


@pytest.mark.parametrize(
    ("variables", "on_node"),
    [
        ("RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", 2),
        ("RANK=0 WORLD_SIZE=4 LOCAL_SIZE=2 MASTER_ADDR=first", 2),  # DeepSpeed
        ("RANK=0 WORLD_SIZE=4 LOCAL_SIZE=1 MASTER_ADDR=127.0.0.1", 1),
        ("WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=0 MASTER_ADDR=127.0.0.1", 2),  # Lightning
        ("WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=1 MASTER_ADDR=first", 2),
        ("PMI_RANK=0 PMI_SIZE=4 MPI_LOCALNRANKS=2", 2),
        (f"{STEP} SLURM_STEP_TASKS_PER_NODE=2(x3),1(x2) SLURM_NODEID=2", 2),
        (f"{STEP} SLURM_STEP_TASKS_PER_NODE=2(x3),1(x2) SLURM_NODEID=3", 1),
        (f"{STEP} SLURM_STEP_TASKS_PER_NODE=2(x4) RANK=0 WORLD_SIZE=8", 2),
        (f"{TERMINAL} SLURM_STEP_TASKS_PER_NODE=8", 1),
    ],
)
def test_the_ranks_of_a_node_share_its_cpus(source, launched, monkeypatch, variables, on_node):
    with monkeypatch.context() as patch:
        patch.setenv("LOCAL_WORLD_SIZE", str(on_node))
        patch.setenv("WORLD_SIZE", "1")
        expected = threads(emlio.Loader(source, 2, emlio.Index()))
    # Lightning starts the other ranks only once the script has made its loaders.
    early, chosen = (emlio.Loader(source, 2, emlio.Index(), threads=n) for n in (None, 7))
    launched(variables)
    # MPI and Slurm may have bound a rank to its share, and it then keeps all that it has.
    cpus = len(os.sched_getaffinity(0))
    is_bound = cpus <= os.cpu_count() // on_node and ("PMI" in variables or "SLURM" in variables)
    assert expected <= threads(early) <= (cpus if is_bound else expected)
    assert threads(chosen) == 7


@pytest.mark.parametrize(
    ("variables", "hosts"),
    [
        ("MASTER_ADDR=first WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", ("", "first")),
        ("MASTER_ADDR=first WORLD_SIZE=4 LOCAL_SIZE=2", ("", "first")),
        ("MASTER_ADDR=first WORLD_SIZE=4 NODE_RANK=0", ("", "first")),
        ("MASTER_ADDR=localhost WORLD_SIZE=4 LOCAL_SIZE=2", ("", socket.gethostname())),
        ("MASTER_ADDR=first WORLD_SIZE=4 LOCAL_SIZE=4", ("127.0.0.1", "127.0.0.1")),
        ("MASTER_ADDR=127.0.0.1 WORLD_SIZE=4 NODE_RANK=0", ("127.0.0.1", "127.0.0.1")),
    ],
)
def test_a_master_whose_name_means_loopback_announces_its_name(
    launched, monkeypatch, variables, hosts
):
    launched(variables)
    found = socket.getaddrinfo("127.0.1.1", 9, type=socket.SOCK_DGRAM)  # as in Debian's /etc/hosts
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    assert _rendezvous._hosts() == hosts
