"""A worker's entry point. Arguments: the descriptors of its socket and its liveness pipe, and the cache directory."""

import sys
from pathlib import Path

from service.runner.process import exit_with_server

if __name__ == "__main__":
    exit_with_server(int(sys.argv[2]))  # Before the slow imports, during which the server may be killed.

    from service.runner.worker import run_worker

    run_worker(int(sys.argv[1]), Path(sys.argv[3]))
