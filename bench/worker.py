"""The far side of `process.calling`: a pickled call comes in, and what it gives goes out."""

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
            for line in function(*args):
                results.write(f"{line}\n".encode())
                results.flush()
        else:
            pickle.dump(function(*args), results)


if __name__ == "__main__":
    main()
