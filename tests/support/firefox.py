"""Debian's Firefox, driven over its Marionette socket. Playwright drives only its own builds of it."""

import json
import socket
import subprocess
from contextlib import contextmanager

from tests.support.server import wait_until

_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "browser.startup.page": 0}


class Firefox:
    def __init__(self, connection):
        self._stream = connection.makefile("rwb")
        self._receive()
        self.send("NewSession", capabilities={})

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        """Sends a WebDriver command, and returns its value."""
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, response = self._receive()
        assert error is None, error
        return response.get("value")

    def evaluate(self, function, *arguments):
        return self.send("ExecuteScript", script=f"return ({function})(...arguments)", args=arguments)

    def _find_element(self, selector):
        element = self.send("FindElement", using="css selector", value=selector)
        return next(iter(element.values()))

    def click(self, selector):
        self.send("ElementClick", id=self._find_element(selector))

    def type(self, selector, text):
        """For a file input, the text is a path."""
        self.send("ElementSendKeys", id=self._find_element(selector), text=str(text))


@contextmanager
def launch_firefox(program, profile):
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = wait_until(lambda: port_file.exists() and port_file.read_text(), 120)
            with socket.create_connection(("127.0.0.1", int(port)), timeout=120) as connection:
                firefox = Firefox(connection)
                firefox.send("SetTimeouts", implicit=60_000)
                yield firefox
        finally:
            process.terminate()
