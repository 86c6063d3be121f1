"""Runs programs on a terminal, and types at redeal's prompt."""

import os
import pty
import termios
import time
from pathlib import Path

UP, LEFT, BACKSPACE, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x7f", "\x03", "\x04"


class Terminal:
    def __init__(self, command, columns=60):
        self.pid, self.master = pty.fork()
        if self.pid == 0:
            termios.tcsetwinsize(0, (24, columns))
            os.execve(command[0], command, os.environ | {"TERM": "xterm"})
        self.unread = b""

    def until(self, text):
        while text.encode() not in self.unread:
            self.unread += os.read(self.master, 4096)
        seen, _, self.unread = self.unread.partition(text.encode())
        return seen.decode()

    def press(self, keys):
        os.write(self.master, keys.encode())

    def run(self, keys, answer):
        """Returns what follows the answer, up to the next prompt."""
        self.press(keys + "\r")
        self.until(answer)
        return self.until("redeal> ")

    def leave(self, keys):
        self.press(keys)
        assert os.waitpid(self.pid, 0)[1] == 0


def prompt(redeal):
    terminal = Terminal([redeal, "sql"])
    terminal.until("redeal> ")
    return terminal


def history(redeal):
    """The lines of the table that `DESCRIBE HISTORY t` prints on a terminal of 80 columns."""
    terminal = Terminal([redeal, "sql", "-e", "DESCRIBE HISTORY t; SET redeal.timezone"], columns=80)
    lines = terminal.until("redeal.timezone").splitlines()
    terminal.leave("")
    return lines


def use_prompt(redeal):
    terminal = prompt(redeal)
    terminal.run("SELECT 6 *\r 7 AS n;", "| 42 |")
    terminal.run(UP + LEFT * 6 + BACKSPACE + "9", "| 54 |")
    terminal.run("SELECT nothing;", "error: ")
    cells = terminal.run(r"SELECT concat('\u001b[31m', repeat('word ', 40)) AS words;", "+--")
    lines = [line for line in cells.splitlines() if line.startswith("|")]
    assert "\x1b[31m" not in cells and len(lines) > 4 and max(map(len, lines)) <= 60, cells

    for _ in range(2):
        terminal.press("CREATE TABLE t AS SELECT 1 AS id;\r")
        while not (reached := list(Path("gates").glob("Write.*"))):
            time.sleep(0.01)
        terminal.press(CTRL_C)
        terminal.until("the job was cancelled")
        terminal.until("redeal> ")
        terminal.run("SELECT 5 + 5 AS n;", "| 10 |")
        reached[0].unlink()
    terminal.leave(CTRL_D)

    terminal = prompt(redeal)
    terminal.run(UP, "| 10 |")
    terminal.leave("quit\r")
    assert Path("history").stat().st_mode & 0o077 == 0
