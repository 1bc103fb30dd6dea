"""One side of one case, in a process of its own, which does a line of work when it is told to.

python -m speed.worker MODULE CASE SCRATCH [OPTION]
"""

import importlib
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np


def main() -> None:
    module, case, scratch, *options = sys.argv[1:]
    answers, sys.stdout = sys.stdout, sys.stderr
    side = importlib.import_module(f"speed.{module}")
    work_of_size = getattr(side, case)(Path(scratch), *options)
    works = {}
    for line in sys.stdin:
        request = json.loads(line)
        if line not in works:
            works[line] = work_of_size(*request)
        start = time.perf_counter()
        result = works[line]()
        answer = {
            "seconds": time.perf_counter() - start,
            "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
            "result": None if result is None else np.asarray(result, float).tolist(),
        }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
