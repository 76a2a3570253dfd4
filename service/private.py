"""The private server that a client starts. It stops with that client, and deletes its data directory."""

import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

from service import commands
from service.settings import SetupError

_GRACE_SECONDS = 5


def _stop_when_client_exits(data_directory: Path) -> None:
    """Stop this process at the end of standard input, which closes however the client exits, even by SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    # No parent remains to kill a hung server. No data needs saving, and the workers exit with this process.
    time.sleep(_GRACE_SECONDS)
    shutil.rmtree(data_directory, ignore_errors=True)
    os._exit(1)


def _serve(data_directory: Path) -> None:

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Until the server installs its handler.
    threading.Thread(target=_stop_when_client_exits, args=[data_directory], daemon=True).start()
    try:
        commands.serve(host="127.0.0.1", port=0, data_dir=data_directory, workers=1)
    except SetupError as error:
        sys.exit(str(error))
    finally:
        shutil.rmtree(data_directory, ignore_errors=True)  # A killed client cannot delete it.


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
