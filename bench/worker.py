"""The child side of `process.calling`: a pickled call comes in, and what it gives goes out."""

import inspect
import os
import pickle
import sys


def main() -> None:
    function, args = pickle.load(sys.stdin.buffer)
    # What libraries print must not get mixed into the results.
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        if inspect.isgeneratorfunction(function):
            try:
                lines = function(*args)
                while True:
                    results.write(f"{next(lines)}\n".encode())
                    results.flush()
            except StopIteration as end:
                pickle.dump(end.value, results)
        else:
            pickle.dump(function(*args), results)


if __name__ == "__main__":
    main()
