"""The examples that need more than stage.py gives them all, and those that cannot run there.

Each is found by its page and a piece of its text. Any other runs as it is. A daemon on storage1,
S3, a web server and InfluxDB are started for an example that mentions them.
"""

from dataclasses import dataclass, field


@dataclass
class Run:
    before: str = ""  # bash, with the functions of stage.sh
    first: str = ""  # lines before the example, in its language
    last: str = ""  # and after it
    replace: dict[str, str] = field(default_factory=dict)
    arguments: str = ""  # of a Python example, or of the emlio command that reads an ini block


@dataclass
class NotRun:
    reason: str


PULLING = """python -c '
import emlio, sys
with emlio.Receiver(sys.argv[1], emlio.Label(), senders=int(sys.argv[2])) as receiver:
    assert all(list(receiver) for _ in range(90))'"""


def receivers(senders):
    return "\n".join(f"beside {PULLING} tcp://127.0.0.{n}:5555 {senders}" for n in (10, 11))


PUSHING = "beside emlio push /data/train --to tcp://localhost:5555 --batch-size 2 --epochs 2"
LOGS = "log trainer.lp; log storage.lp"
MINUTES_OF_TRAINING = NotRun("takes minutes; tests/frameworks/test_ddp.py runs it on fewer samples")
CONTAINERS = NotRun("needs a container engine; test_deploy.py runs the commands in the files")

LISTED = {
    "README.md": {
        "make demo": NotRun("builds the project; test_packaging.py runs the demo and pip"),
    },
    "docs/reference/c-api.md": {
        "cmake --install": NotRun("installs as root; test_packaging.py does it in a folder"),
    },
    "docs/reference/commands.md": {"emlio push": Run(receivers(1))},
    "docs/reference/daemon.md": {
        "EMLIO_TOKEN=...": Run(replace={"EMLIO_TOKEN=...": "EMLIO_TOKEN=$(cat tokens)"}),
    },
    "docs/reference/several-daemons.md": {
        "emlio://a,b,c/": Run("storage a b c"),
        "b is down": Run(
            "storage a",
            first='checkpoint["loader"] = emlio.Loader("/data/train", 256, fields).state_dict()',
        ),
    },
    "docs/reference/dali.md": {"pipeline_def": Run(replace={'"mixed"': '"cpu"'})},
    "docs/reference/deploy.md": {
        "systemctl": NotRun("installs a service; test_deploy.py has systemd check the unit"),
        "sbatch": NotRun("needs Slurm; test_deploy.py runs the daemon's command"),
        "kubectl": CONTAINERS,
    },
    "docs/reference/energy.md": {
        "energy report": Run(LOGS),
    },
    "docs/reference/energy.md": {
        "sysctl": NotRun("changes the machine's settings"),
        "docker run": NotRun("needs a container engine and a GPU"),
    },
    "docs/reference/energy-report.md": {
        "zcat": Run(
            f"{LOGS}; mkdir old; gzip <trainer.lp >old/1.lp.gz; log http://metrics:8086/energy node"
        ),
    },
    "docs/internals/testing.md": {
        "THOROUGH": NotRun("takes many minutes; test_allocations.py runs the first line"),
        "test_simulation": Run(replace={"build/": "$ROOT/build/", " 100000 ": " 10 "}),
    },
    "docs/internals/fuzzing.md": {"crash-*": NotRun("needs an input that has crashed a fuzzer")},
    "docs/reference/install.md": {
        "pip install .": NotRun("builds the project; test_packaging.py runs pip"),
        "cmake --install": NotRun("installs as root; test_packaging.py does it in a folder"),
        "make wheel": NotRun("builds the project; test_packaging.py makes and installs the wheel"),
        "man -l": Run(first="PATH+=:/usr/bin  # for groff"),
    },
    "docs/reference/mount.md": {
        "/mnt/train": Run(
            "caches cache1 cache2 cache3",
            replace={"kill %1": 'stop "${daemons[/mnt/train]}"; unset "daemons[/mnt/train]"'},
        ),
    },
    "docs/reference/monitoring.md": {
        "[datasets]": Run(replace={"/etc/emlio/": "/user/"}, arguments="serve --config"),
    },
    "docs/reference/push.md": {
        "emlio.Receiver": Run(PUSHING),
        "emlio push /data/train": Run(receivers(1)),
        "/data/part0": Run(receivers(2), replace={"storage0$": "beside", "storage1$": "beside"}),
        "import sys, msgpack": Run(PUSHING, arguments="tcp://127.0.0.1:5555"),
    },
    "docs/reference/python.md": {
        "load_state_dict": Run(first="loader = emlio.Loader(source, 2, fields)"),
    },
    "docs/reference/shared-cache.md": {
        "On cache1": Run(
            first="for HOST in cache1 cache2 cache3; do",
            replace={"0.0.0.0": "$HOST", "/nvme/emlio": "/nvme/$HOST", "\n\n": "\ndone\n"},
        ),
        "emlio://cache1,cache2": Run("caches cache1 cache2 cache3"),
        "ACTION": NotRun("is a synopsis"),
    },
    "docs/reference/simulate.md": {
        "samples = 8000": Run(arguments="simulate"),
        "imagenet-22k": Run(
            replace={"--plot": "--set simulated_samples=100000 --set simulated_epochs=2 --plot"}
        ),
    },
    "docs/reference/stores.md": {
        "rclone serve": Run(
            replace={
                "azure:container": "/data",
                "hdfs:/datasets": "/buckets",
                "8080 --read-only &": "8080 --read-only & await port_is_open 8080",
                "9000 --read-only &": "9000 --read-only & await port_is_open 9000",
            }
        ),
    },
    "docs/reference/torch.md": {'device="cuda"': Run(replace={'"cuda"': '"cpu"'})},
    "docs/internals/training-checks.md": {
        "torchrun": NotRun("needs 8 GPUs; tests/frameworks/test_train_imagenet.py runs both forms"),
        "training.accuracy": MINUTES_OF_TRAINING,
        "training.resume": MINUTES_OF_TRAINING,
        "training.top1": NotRun("needs ImageNet's photographs, and downloads a model"),
        "gpu-tests": NotRun("needs a GPU"),
    },
}
