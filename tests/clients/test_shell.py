"""`trift sql` on a pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import stat
import struct
import subprocess
import termios
import time

import pytest
from conftest import TRIFT, free_address, is_ready

LINES, COLUMNS = 12, 70
UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"
TABLE = "CREATE TABLE c (page STRING) -- not yet;\rWITH ('connector'='kafka', 'topic'='clicks', 'format'='json');\r"


class Shell:
    """Knows just enough of a terminal to tell what is on its screen."""

    def __init__(self, http, home):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", LINES, COLUMNS, 0, 0))
        command = ["setsid", "--ctty", TRIFT, "sql", f"--processor={http}"]
        environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "HOME": str(home)}
        self.process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment)
        os.close(slave)
        self.output = b""

    def screen(self):
        """Every line so far. One that is too long does not wrap."""
        lines, row, column = [""], 0, 0
        for count, code, text in re.findall(r"\x1b\[([?\d]*)(\w)|(.|\n)", self.output.decode(errors="replace")):
            if text == "\n" or code == "B":
                row += int(count or 1)
                lines += [""] * (row + 1 - len(lines))
            elif text == "\r":
                column = 0
            elif text:
                lines[row] = lines[row][:column].ljust(column) + text + lines[row][column + 1 :]
                column += 1
            elif code == "A":
                row = max(0, row - int(count or 1))
            elif code == "C":
                column += int(count or 1)
            elif code in "JK":
                lines[row] = "" if count == "2" else lines[row][:column]
                lines = lines[: row + 1] if code == "J" else lines
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def expect(self, pattern):
        """Waits until the screen ends so."""
        deadline = time.monotonic() + 60
        while not (found := re.search(f"{pattern}\\Z", self.screen())):
            assert time.monotonic() < deadline, self.screen()
            if select.select([self.master], [], [], 0.1)[0]:
                self.output += os.read(self.master, 1 << 16)
        return found.group()

    def type(self, keys):
        os.write(self.master, keys.encode())


@pytest.fixture
def dev(tmp_path):
    kafka, http = free_address(), free_address()
    command = [TRIFT, "dev", f"--data-dir={tmp_path / 'data'}", f"--kafka-addr={kafka}", f"--http-addr={http}"]
    shells = []

    def open_shell():
        shells.append(Shell(http, tmp_path))
        shells[-1].expect("trift>")
        return shells[-1]

    def produce(*pages):
        lines = "".join(f'{{"page": "{page}"}}\n' for page in pages)
        subprocess.run([TRIFT, "produce", "clicks", f"--brokers={kafka}"], input=lines, text=True, check=True)

    with subprocess.Popen(command) as server:
        try:
            deadline = time.monotonic() + 60
            while not is_ready(http):
                assert time.monotonic() < deadline, "the server is not ready"
                time.sleep(0.05)
            yield open_shell, produce
        finally:
            for process in [server, *(shell.process for shell in shells)]:
                process.kill()


def test_a_select_is_a_live_table_until_it_is_stopped(dev):
    open_shell, produce = dev
    produce("home", "cart", "home")
    shell = open_shell()
    shell.type(TABLE)
    shell.expect(r"'json'\);\ntrift>")
    shell.type("SELECT pgae FROM c;\r")
    shell.expect(r"error: line 1, column 8: .*`page`.*\n 1 \| SELECT pgae FROM c;\n   \|        \^\ntrift>")

    shell.type("SELECT page, COUNT(*) n FROM c\rGROUP BY page ORDER BY n DESC;\r")
    shell.expect(r"DESC;\npage  n\n----  -\nhome  2\ncart  1\n\(2 rows\).*stops")
    produce("cart", "cart")
    shell.expect(r"DESC;\npage  n\n----  -\ncart  3\nhome  2\n\(2 rows\).*stops")
    produce("\\u001b]0;title\\u0007" + "x" * 200, *(f"page {number}" for number in range(30)))
    table = shell.expect(r"(?<=DESC;\n)page +n\n(.*\n)+\(first 8 of 33 rows\).*stops").splitlines()
    assert len(table) < LINES
    assert max(map(len, table)) == COLUMNS
    assert b"\x1b]" not in shell.output

    shell.type(CTRL_C)
    shell.expect(r"\ncart +3\n(.*\n){7}\(first 8 of 33 rows\)\ntrift>")
    shell.type("SELECT page FROM c;\r")
    shell.expect(r"\(last 8 of 36 rows\).*stops")
    shell.type("q")
    shell.expect(r"rows\)\ntrift>")
    shell.type(CTRL_D)
    assert shell.process.wait(60) == 0


def test_history_is_private_and_comes_back_whole(dev, tmp_path):
    open_shell, _ = dev
    first = open_shell()
    first.type(TABLE)
    first.expect(r"'json'\);\ntrift>")
    first.type("never ended" + CTRL_C)
    first.expect(r"never ended\ntrift>")
    first.type("quit\r")
    assert first.process.wait(60) == 0
    history = tmp_path / ".local/state/trift/sql-history"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (history, history.parent)] == [0o600, 0o700]

    second = open_shell()
    second.type(UP + UP + "\r")
    second.expect(r"not yet;\nWITH .*'json'\);\ntrift>")
    second.type("SHOW TABLES;\r")
    second.expect(r"\nc     table\n\(1 row\)\ntrift>")
