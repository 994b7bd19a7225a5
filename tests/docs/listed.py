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
SHORT_SIMULATION = "--set simulated_samples=100000 --set simulated_epochs=2"
CLUSTER = "caches cache1 cache2 cache3"
INSTALLS_AS_ROOT = NotRun("installs as root; test_packaging.py does it in a folder")

LISTED = {
    "README.md": {
        "make demo": NotRun("builds the project; test_packaging.py runs the demo and pip"),
    },
    "docs/guide/augment.md": {
        "create_transform": Run(replace={"128": "2"}, last="assert targets.shape == (2, 1000)"),
        "batch_augment=": Run(replace={"128": "2"}, last="assert targets.shape == (2, 1000)"),
        "SegmentationClass": Run(last="assert masks.unique().tolist() == [1, 255]"),
        "def multi_crop": Run(last="assert len(views) == 10"),
        "def view": Run(last="assert len(views) == 10"),
        "torchrun": NotRun("needs 8 GPUs; test_train_imagenet.py runs each recipe on CPUs"),
    },
    "docs/guide/cache.md": {
        "On cache1": Run(
            first="for HOST in cache1 cache2 cache3; do",
            replace={"0.0.0.0": "$HOST", "/nvme/emlio": "/nvme/$HOST", "\n\n": "\ndone\n"},
        ),
        "emlio://cache1,cache2": Run(CLUSTER),
        "/mnt/train": Run(
            CLUSTER,
            replace={"kill %1": 'stop "${daemons[/mnt/train]}"; unset "daemons[/mnt/train]"'},
        ),
        "upstream.token": Run(
            "storage storage1; head -c 32 tokens >upstream.token", replace={"0.0.0.0": "cache1"}
        ),
        "emlio simulate": Run(replace={"--set": f"{SHORT_SIMULATION} --set"}),
    },
    "docs/guide/energy.md": {"energy report": Run(LOGS)},
    "docs/guide/first-batch.md": {"make build": NotRun("builds the project, as CI does")},
    "docs/guide/operate.md": {
        "[datasets]": Run(replace={"/etc/emlio/": "/user/"}, arguments="serve --config"),
    },
    "docs/guide/serve.md": {
        "export EMLIO_TOKEN": Run("openssl rand -hex 32 >tokens; storage storage1"),
        "emlio://a,b,c/": Run("storage a b c"),
    },
    "docs/guide/training-script.md": {
        'device="cuda"': Run(replace={'"cuda"': '"cpu"'}),
        "torchrun": NotRun("needs 8 GPUs; test_train_imagenet.py runs it on CPUs"),
    },
    "docs/internals/fuzzing.md": {"crash-*": NotRun("needs an input that has crashed a fuzzer")},
    "docs/internals/testing.md": {
        "THOROUGH": NotRun("takes many minutes; test_allocations.py runs the first line"),
        "test_simulation": Run(replace={"build/": "$ROOT/build/", " 100000 ": " 10 "}),
    },
    "docs/internals/training-checks.md": {"gpu-tests": NotRun("needs a GPU")},
    "docs/reference/c-api.md": {"cmake --install": INSTALLS_AS_ROOT},
    "docs/reference/dali.md": {"pipeline_def": Run(replace={'"mixed"': '"cpu"'})},
    "docs/reference/deploy.md": {
        "systemctl": NotRun("installs a service; test_deploy.py has systemd check the unit"),
        "sbatch": NotRun("needs Slurm; test_deploy.py runs the daemon's command"),
        "kubectl": NotRun("needs a cluster; test_deploy.py runs the commands in the files"),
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
    "docs/reference/install.md": {
        "pip install .": NotRun("builds the project; test_packaging.py runs pip"),
        "cmake --install": INSTALLS_AS_ROOT,
        "make wheel": NotRun("builds the project; test_packaging.py makes and installs the wheel"),
        "man -l": Run(first="PATH+=:/usr/bin  # for groff"),
    },
    "docs/reference/push.md": {
        "emlio.Receiver": Run(PUSHING),
        "emlio push /data/train": Run(receivers(1)),
        "/data/part0": Run(receivers(2), replace={"storage0$": "beside", "storage1$": "beside"}),
        "import sys, msgpack": Run(PUSHING, arguments="tcp://127.0.0.1:5555"),
    },
    "docs/reference/several-daemons.md": {
        "b is down": Run(
            "storage a",
            first='checkpoint["loader"] = emlio.Loader("/data/train", 256, fields).state_dict()',
        ),
    },
    "docs/reference/simulate.md": {
        "samples = 8000": Run(arguments="simulate"),
        "imagenet-22k": Run(replace={"--plot": f"{SHORT_SIMULATION} --plot"}),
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
}
