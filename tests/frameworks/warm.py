"""An interpreter that has already imported PyTorch, which takes each new one four seconds.

    warm.py --serve SOCKET     imports, and forks a process for each call
    warm.py ARGUMENT...        is such a call: `python ARGUMENT...`, with $WARM_SOCKET set

The forked process has the caller's streams, folder and environment, gets its signals, dies with it
and ends as any interpreter does. The caller then ends in the same way.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading

# None of them may read a rank's variables as it is imported, as Lightning does.
IMPORTED = ["torch", "torch._dynamo", "torch.distributed.launcher", "torchvision"]
IMPORTED += ["scipy.signal", "matplotlib.pyplot"]  # most of what Lightning imports


def call():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(os.environ["WARM_SOCKET"])
        request = json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)])
        socket.send_fds(server, [request.encode()], [0, 1, 2])
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda number, _: server.send(bytes([number])))
        status = int(server.recv(16))
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def accept(path):
    """Returns, in a new process, for each caller."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        print("ready", flush=True)
        gc.disable()
        for module in IMPORTED:
            importlib.import_module(module)
        gc.freeze()  # or each fork's first collection would copy every page
        gc.enable()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            caller, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return caller
            caller.close()
    os._exit(0)


def watch_over(pid, caller):
    def pass_signals_on():
        with contextlib.suppress(ProcessLookupError):
            while number := caller.recv(1):
                os.kill(pid, number[0])
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=pass_signals_on).start()
    with contextlib.suppress(BrokenPipeError):
        caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def interpret(words):
    words = words[1:] if words[0] == "-u" else words
    first = os.getcwd() if words[0] == "-m" else os.path.dirname(os.path.abspath(words[0]))
    sys.path[:1] = first, *filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    # Shared seeds would make jobs agree that should not.
    sys.modules["torch"].seed()
    importlib.import_module("numpy.random").seed()
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


def serve(path):
    with accept(path) as caller:
        request, streams, _, _ = socket.recv_fds(caller, 1 << 20, 3)
        if pid := os.fork():
            watch_over(pid, caller)
    words, folder, environment = json.loads(request)
    for place, stream in enumerate(streams):
        os.dup2(stream, place)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    interpret(words)
    if "emlio" not in sys.modules:  # torchrun itself, whose slow exit would show nothing
        os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1] == "--serve" else call()
