"""iperf3: what TCP can carry over a link when there is nothing to read, check or deliver."""

import json
import math
import time

from bench.meter import Run, Stopwatch, Window
from tests.support.children import started
from tests.support.link import Link, connect

STREAMS = 16


def over(link: Link, window: Window) -> Run:
    duration = math.ceil(window.warmup + window.seconds)
    with (
        connect(link) as network,
        started(
            [*network.storage, "iperf3", "--server", "--bind", network.address, "--forceflush"]
        ) as server,
    ):
        server.read_line()
        # The storage node sends, with sendfile, and the trainer counts what arrives.
        options = ["--reverse", "--zerocopy", f"--parallel={STREAMS}", "--length=1M"]
        options += [f"--time={duration}", "--interval=0.1", "--json"]
        with started([*network.trainer, "iperf3", "--client", network.address, *options]) as client:
            # The streams are connected one after another before iperf3's own clock starts.
            time.sleep((STREAMS + 5) * link.rtt_ms / 1e3 + window.warmup)
            watch = Stopwatch({"trainer": client.pid, "storage": server.pid, **network.pids})
            time.sleep(0.8 * (duration - window.warmup))
            cpu, watched = watch.cpu(), watch.elapsed()
            intervals = [interval["sum"] for interval in json.loads(client.finish())["intervals"]]

    steady = [interval for interval in intervals if interval["end"] > window.warmup]
    seconds = sum(interval["seconds"] for interval in steady)
    size = sum(interval["bytes"] for interval in steady)
    return Run(seconds, 0, size, {party: spent * seconds / watched for party, spent in cpu.items()})
