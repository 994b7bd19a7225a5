"""One module for each program that is measured.

Libraries are imported inside the functions that run in a fresh process, so that a process holds
only the library it measures, and a baseline that is not installed fails only its own runs.
"""

# How the names of contenders begin that measure another program than EMLIO.
PROGRAMS = (
    "dali",
    "ffcv",
    "fio",
    "iperf3",
    "litdata",
    "paper",
    "pytorch",
    "rclone",
    "spdl",
    "tfrecord2idx",
    "timm",
    "webdataset",
)
