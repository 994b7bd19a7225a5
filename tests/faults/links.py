"""Connections that are cut, stalled or garbled, and a network that loses packets."""

import random
import re
import threading

import emlio
from privileges import enter_network
from tests.support import link
from tests.support.children import output_of
from tests.support.network import Fault, Proxy
from trial import RESUMED, SAME, SKIPPED, UNCLEAR, UNFELT, WRONG, require


def through_proxy(trial, kind, direction, connections, **options):
    """A fault on each of the first connections: in the handshake, or anywhere after it."""
    daemon = trial.serve()
    size = 1000 if direction == "up" else sum(path.stat().st_size for path in trial.data.files) // 4
    draws = [random.Random(trial.draw.random()) for _ in range(connections)]
    faults = {
        n: Fault(kind, draw.randrange(draw.choice([400, size, size])))
        for n, draw in enumerate(draws)
    }
    print(direction, faults)
    proxy = trial.enter_context(Proxy(daemon, **{direction: faults.get}))
    stats = trial.job(trial.url(proxy), **options).finish()
    require(stats["bad_samples"] == 0, WRONG, "a valid sample was counted as damaged")
    require(trial.data.name != "crops" or stats["bytes_saved"], WRONG, "nothing was spliced")
    return SAME if proxy.struck else UNFELT


def connections_cut(trial):
    return through_proxy(trial, "cut", trial.draw.choice(["up", "down"]), 8)


def connection_stalled(trial):
    return through_proxy(trial, "stall", trial.draw.choice(["up", "down"]), 1, timeout=12)


def requests_flipped(trial):
    return through_proxy(trial, "flip", "up", 8)


def replies_flipped(trial):
    return through_proxy(trial, "flip", "down", 8)


def across_link(trial):
    """Moves to the trainer's end of a new link, and starts a daemon at the other."""
    require(link.privileged(), SKIPPED, "needs the privilege to make network namespaces")
    network = trial.enter_context(link.connect(link.Link(trial.choose("RTT", [0.2, 2]))))
    # Packets of the usual size, and quick retransmissions: there is little data, and little time.
    for end, peer in (network.storage, link.TRAINER_ADDRESS), (network.trainer, network.address):
        script = f"link set wire gso_max_segs 1\nroute change {peer.format(0)} dev wire rto_min 5ms"
        output_of([*end, "ip", "-batch", "-"], script)
    enter_network(network.storage)
    daemon = trial.serve("--listen", f"{network.address}:0", "--allow-anonymous")
    enter_network(network.trainer)
    return network, daemon


def packets_lost(trial):
    network, daemon = across_link(trial)
    network.set_loss(trial.choose("share", [0.02, 0.05, 0.1]), trial.draw.getrandbits(32))
    trial.job(trial.url(daemon)).finish()
    return SAME if network.set_loss(0) else UNFELT


def black_hole_passing(trial):
    network, daemon = across_link(trial)
    job = trial.job(trial.url(daemon)).take(trial.moment())
    network.set_loss(1)
    timer = threading.Timer(trial.draw.uniform(0.05, 0.8), network.set_loss, [0])
    timer.start()
    try:
        job.finish()
    finally:
        timer.join()
    return SAME if network.set_loss(0) else UNFELT


def black_hole_lasting(trial):
    network, daemon = across_link(trial)
    job = trial.impatient_job(trial.url(daemon)).take(trial.moment())
    network.set_loss(1)
    named = job.meets(emlio.SourceError, f"{re.escape(daemon.address)}.*does not answer")
    require(named, UNCLEAR, "there was no error")
    network.set_loss(0)
    job.finish()
    return RESUMED


FAULTS = [
    connections_cut,
    connection_stalled,
    requests_flipped,
    replies_flipped,
    packets_lost,
    black_hole_passing,
    black_hole_lasting,
]
