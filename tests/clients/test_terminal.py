"""What the commands show on a terminal, and keep from a file."""

import os
import pty
import subprocess
import termios
from contextlib import suppress

import pytest
from conftest import TRIFT

CLEAR_LINE = "\x1b[2K"


def on_a_terminal(*arguments):
    """All that a successful command writes to its terminal."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen([TRIFT, *arguments], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while text := os.read(screen, 1 << 16):
                shown += text
    os.close(screen)
    assert process.returncode == 0, shown
    return shown.decode()


@pytest.fixture(scope="module")
def brokers(start_cluster):
    return start_cluster([], [])


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "lines.txt"
    path.write_text(("x" * 1023 + "\n") * 9 * 1024)
    return path


def test_produce_has_a_bar_only_on_a_terminal(brokers, large_file):
    command = ["produce", "lines", large_file, f"--brokers={brokers[0]}"]
    bar, _, after = on_a_terminal(*command).rpartition(CLEAR_LINE)
    assert "Writing [" in bar and "/9.00 MiB" in bar
    assert after == "Records written to `lines`: 9216\r\n"
    assert subprocess.run([TRIFT, *command], capture_output=True, text=True).stderr == after.replace("\r", "")


def test_the_bar_of_run_is_gone_before_the_first_row(large_file):
    script = large_file.with_suffix(".sql")
    script.write_text(
        f"CREATE TABLE t (line STRING) WITH ('connector' = 'filesystem', 'path' = '{large_file}', 'format' = 'raw');"
        "SELECT COUNT(line) AS n FROM t;"
    )
    bar, _, after = on_a_terminal("run", script, "--output=jsonl").rpartition(CLEAR_LINE)
    assert "Reading [" in bar and "/9.00 MiB" in bar
    assert after == '{"n":9216}\r\n'


def test_consume_escapes_control_bytes_only_on_a_terminal(brokers):
    flags, value = ["odd", f"--brokers={brokers[0]}"], b'\x1b[2J"caf\xc3\xa9"\xff\n'
    subprocess.run([TRIFT, "produce", *flags], input=value, check=True)
    assert on_a_terminal("consume", *flags, "--exit-at-end") == '\\u{1b}[2J"café"\\xff\r\n'
    assert subprocess.run([TRIFT, "consume", *flags, "--exit-at-end"], capture_output=True).stdout == value
