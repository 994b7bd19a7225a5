"""What `emlio pack` must leave behind, however it was disturbed."""

import emlio
from trial import UNCLEAR, WRONG, command, require


def pack(trial, out, injector=None):
    flags = ["--out", out, "--shard-size", "16K", "--shuffle"]
    return command("pack", trial.data.source, *flags, injector=injector)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def require_unreadable(folder):
    try:
        emlio.open(folder).close()
    except emlio.SourceError as error:
        print(error)
    else:
        require(False, WRONG, "a folder that is half packed can be read")


def require_rerun_completes(trial, folder):
    whole = trial.folder / "whole"
    for out in whole, folder:
        require(pack(trial, out).returncode == 0, UNCLEAR, "packing failed without a fault")
    require(contents(folder) == contents(whole), WRONG, "the shards differ from undisturbed ones")
