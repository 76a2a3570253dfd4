"""Starting and killing a worker process. Cheap to import, so that workers load while the server does."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from engine.runtime.kernel_cache import FALLBACK_DIRECTORY_VARIABLE

_NICENESS = 10
# Any other variable may be a secret, such as PGPASSWORD or a cloud's keys, and no job needs it.
_INHERITED_VARIABLES = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TZDIR|TMPDIR|VIRTUAL_ENV|CONDA_PREFIX|PYTHON\w+"
    r"|(LC|XDG|LD|DYLD|MALLOC|OMP|GOMP|KMP|OPENBLAS|MKL|VECLIB|NPY|NUMBA|ARROW|JOBLIB|LOKY|DASK)_\w+"
    f"|{FALLBACK_DIRECTORY_VARIABLE}"
)


class WorkerProcess:
    """A process group leader, so that a job's child processes can be killed with it."""

    def __init__(self, cache_dir: Path) -> None:
        self.socket, child_socket = socket.socketpair()
        child_liveness_pipe, self._liveness_pipe = os.pipe()
        inherited_descriptors = child_socket.fileno(), child_liveness_pipe
        environment = {
            name: value for name, value in os.environ.items() if _INHERITED_VARIABLES.fullmatch(name)
        }
        try:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "service.runner",
                    *map(str, inherited_descriptors),
                    str(cache_dir),
                ],
                pass_fds=inherited_descriptors,
                stdin=subprocess.DEVNULL,
                env=environment,
                process_group=0,  # Not a session, which Linux would schedule as a separate autogroup.
            )
        except OSError:
            self.close()
            raise
        finally:
            child_socket.close()
            os.close(child_liveness_pipe)
        self.pid = self._process.pid
        with suppress(OSError):  # When the cores are all busy, the server should still respond promptly.
            os.setpriority(os.PRIO_PROCESS, self.pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)
        with suppress(OSError):  # When memory runs out, Linux should kill a worker and not the server.
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")

    def kill(self) -> None:
        if self._process.returncode is None:
            _kill_group(self.pid)

    def wait(self) -> int:
        """Block until the process exits, kill its remaining children, and return its exit code."""
        exit_code = self._process.wait()
        _kill_group(self.pid)
        return exit_code

    def close(self) -> None:
        self.socket.close()
        os.close(self._liveness_pipe)


def _kill_group(group_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal.SIGKILL)


def exit_with_server(liveness_pipe: int) -> None:
    """In the worker: have the kernel signal this process group when the server's end of the pipe closes.

    A watchdog thread is not enough: a compiled loop can hold the GIL for minutes.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(liveness_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: _kill_group(os.getpgrp()))
    fcntl.fcntl(liveness_pipe, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(liveness_pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(liveness_pipe, 1)
        sys.exit()  # The read returned end-of-file: the server has already exited.
