import logging
import subprocess
import sys

import structlog

from turnlog.commands.runtime.logger import get_logger


def test_a_plain_line_reads_as_structlog_would_write_it(caplog):
    fields = {"name": "it's 100%s", "count": 3, "advice": ["a", None]}
    with caplog.at_level(logging.INFO, "turnlog"):
        get_logger().bind(worker="w1").info("began", **fields)
        get_logger().debug("unheard")
    render = structlog.processors.KeyValueRenderer(key_order=["event"])
    line = render(None, "info", {"worker": "w1", **fields, "event": "began"})
    assert caplog.record_tuples == [("turnlog", logging.INFO, line)]


def test_a_host_without_structlog_is_spared_its_import():
    script = """
import sys, turnlog.wiring
turnlog.wiring.get_logger().warning("heard")
assert "structlog" not in sys.modules
import structlog
structlog.configure(processors=[structlog.processors.JSONRenderer()])
turnlog.wiring.get_logger().warning("later")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("event='heard'\n", '{"event": "later"}\n')
