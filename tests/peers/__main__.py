"""`python -m peers ols n=2000 k=12`, in tests/, prints one comparison as JSON."""

import json
import sys

from peers import compare

if __name__ == "__main__":
    workload, *sizes = sys.argv[1:]
    print(json.dumps(compare(workload, **{name: int(size) for name, size in (pair.split("=") for pair in sizes)})))
