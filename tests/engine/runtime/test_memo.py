"""Threads share one cache."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from engine.runtime.memo import Memo


def test_slow_short_prefix_does_not_replace_longer_prefix():
    memo, has_started, computed_lengths = Memo(), threading.Event(), []

    def get_prefix(length, delay_seconds=0):
        def compute():
            has_started.set()
            time.sleep(delay_seconds)
            computed_lengths.append(length)
            return range(length)

        return memo.get("key", compute, is_sufficient=lambda prefix: len(prefix) >= length)

    with ThreadPoolExecutor(1) as executor:
        short_prefix = executor.submit(get_prefix, 2, delay_seconds=0.05)
        has_started.wait()
        assert len(get_prefix(5)) == 5
        assert len(short_prefix.result()) >= 2
    assert len(get_prefix(4)) == 5
    assert computed_lengths == [2, 5]
