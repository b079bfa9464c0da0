"""The command under `run` and `drill` is started and signalled as it would be by a shell."""

import os
import signal
import subprocess
import sys

import pytest

from tapdeck_inspector.child.windows import command_line
from tests.support.cli import TAPDECK

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a terminal")

# Reports each signal until SIGUSR2. It uses no handler, as Python runs one late if its signal comes
# just before a blocking call.
REPORTS_SIGNALS = """
import signal, sys
numbers = signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("up", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
    print(number.name, flush=True)
sys.exit(3)
"""
CALLS_AND_WAITS = """
import os, signal, urllib.request
signal.signal(signal.SIGINT, signal.SIG_DFL)
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models").read()
print("up", flush=True)
signal.pause()
"""
TAKES_TERMINAL = """
import fcntl, os, sys, termios
os.setsid()
fcntl.ioctl(0, termios.TIOCSCTTY)
os.execv(sys.argv[1], sys.argv[1:])
"""


class Terminal:
    """`tapdeck run` as the foreground job of a terminal, with its output in pipes."""

    def __init__(self, cli, code, shell=()):
        self.keyboard, device = os.openpty()
        cli.callback(os.close, self.keyboard)
        run = [*shell, *TAPDECK, "run", "--upstream=mock", sys.executable, "-c", code]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = cli.enter_context(
            subprocess.Popen([sys.executable, "-c", TAKES_TERMINAL, *run], stdin=device, **pipes)
        )
        cli.callback(self.process.kill)
        os.close(device)
        assert self.line() == "up"

    def line(self):
        return self.process.stdout.readline().strip()

    def type(self, keys):
        os.write(self.keyboard, keys)

    def expect_only(self, name):
        """Check that this signal came once. SIGUSR1 is passed on behind any second copy."""
        assert self.line() == name
        self.process.send_signal(signal.SIGUSR1)
        assert self.line() == "SIGUSR1"


@posix
@pytest.mark.parametrize("prelude", ["", "import os; os.setsid()"])
def test_each_signal_arrives_once_and_a_command_that_goes_on_keeps_its_status(cli, prelude):
    terminal = Terminal(cli, prelude + REPORTS_SIGNALS)
    for key, number in [(b"\x03", signal.SIGINT), (b"\x1c", signal.SIGQUIT)] * 2:
        terminal.type(key)
        terminal.expect_only(number.name)
        terminal.process.send_signal(number)
        terminal.expect_only(number.name)
        os.killpg(terminal.process.pid, number)
        terminal.expect_only(number.name)
    terminal.process.send_signal(signal.SIGUSR2)
    assert terminal.process.wait(20) == 3


@posix
@pytest.mark.parametrize(("typed", "returncode"), [(True, -signal.SIGINT), (False, 130)])
def test_run_dies_of_ctrl_c_after_writing_everything(cli, typed, returncode):
    terminal = Terminal(cli, CALLS_AND_WAITS)
    if typed:
        terminal.type(b"\x03")
    else:
        terminal.process.send_signal(signal.SIGINT)
    _, errors = terminal.process.communicate(timeout=20)
    assert terminal.process.returncode == returncode
    assert "1 call" in errors
    assert [call["outcome"] for call in cli.json("calls")] == ["ok"]


JOB_CONTROL = """
import os, signal, subprocess, sys
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
job = subprocess.Popen(sys.argv[1:], process_group=0)
os.tcsetpgrp(0, job.pid)
while os.WIFSTOPPED(status := os.waitpid(job.pid, os.WUNTRACED)[1]):
    print("stopped", flush=True)
    os.killpg(job.pid, signal.SIGCONT)
sys.exit(os.waitstatus_to_exitcode(status))
"""
STOPS_TWICE = """
import os, signal, time
print("up", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
os.killpg(0, signal.SIGTSTP)
time.sleep(0.2)  # in which a third stop would come
"""


@posix
def test_the_shell_sees_one_stop_whether_the_command_stops_alone_or_with_its_group(cli):
    terminal = Terminal(cli, STOPS_TWICE, shell=[sys.executable, "-c", JOB_CONTROL])
    output = terminal.process.stdout.read()
    assert (output, terminal.process.wait(20)) == ("stopped\nstopped\n", 0)


@posix
def test_ctrl_c_while_the_proxy_starts_is_a_death_by_the_signal_too():
    code = (
        "from tapdeck_inspector.child import Foreground\nwith Foreground(): raise KeyboardInterrupt"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


UNUSUAL_START = """
import os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
os.execv(sys.argv[1], sys.argv[1:])
"""
WRITES_WHAT_IT_INHERITED = """
import resource, signal, sys
ignored = [one for one in signal.Signals if signal.getsignal(one) is signal.SIG_IGN]
mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
print(resource.getrlimit(resource.RLIMIT_NOFILE), ignored, mask, file=open(sys.argv[1], "w"))
sys.exit(7)
"""


@posix
@pytest.mark.parametrize(("wrapper", "status"), [("run", 7), ("drill", 1)])
def test_the_command_inherits_what_it_would_without_tapdeck(db, tmp_path, wrapper, status):
    def inherited(*through):
        command = [sys.executable, "-c", WRITES_WHAT_IT_INHERITED, tmp_path / "seen"]
        done = subprocess.run([sys.executable, "-c", UNUSUAL_START, *through, *command])
        return done.returncode, (tmp_path / "seen").read_text()

    wrapped = inherited(*TAPDECK, wrapper, "--upstream=mock", "--")
    assert wrapped == (status, inherited()[1])


class TestOnWindows:
    """Only the choice of a file and the quoting. No Windows program is run."""

    @pytest.fixture
    def line(self, tmp_path):
        files = "venv/python.exe base/python.exe base/npx node/npx node/npx.cmd a;b/tool.com"
        for name in (*files.split(), "node/python3.11.exe", "work/tool.bat", "work/bin/go.exe"):
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).touch()
        path = f'{tmp_path}/venv;;{tmp_path}/base;"{tmp_path}/a;b"; {tmp_path}/node'

        def line(*command, **variables):
            variables = {"Path": path, "PathExt": ".COM;.EXE;.BAT;.CMD", **variables}
            return command_line(command, variables, tmp_path / "work").replace(f"{tmp_path}/", "")

        return line

    CMD = r'"C:\Windows\System32\cmd.exe" /d /e:on /v:off /s /c '

    def test_the_first_program_in_the_commands_path_is_taken(self, line):
        assert line("python", "-c", 'print("a b")') == r'venv/python.exe -c "print(\"a b\")"'
        assert line("python.exe") == line("python", PathExt="") == "venv/python.exe"
        assert line("python3.11") == "node/python3.11.exe"
        assert line("bin/go") == "work/bin/go.exe"

    def test_the_current_folder_comes_first_unless_that_is_switched_off(self, line):
        assert line("tool") == self.CMD + '"work/tool.bat"'
        assert line("tool", NoDefaultCurrentDirectoryInExePath="1") == "a;b/tool.com"

    @pytest.mark.parametrize("name", ["absent", "npx", "./python", ""])
    def test_what_a_shell_would_not_find_is_not_found(self, line, name):
        with pytest.raises(FileNotFoundError):
            line(name, PathExt=".EXE")

    @pytest.mark.parametrize(
        ("argument", "quoted"),
        [
            ("@scope/agent", "@scope/agent"),
            ("", '""'),
            ("a&b|c>d^", '"a&b|c>d^"'),
            ('say "a & b"', '"say ""a & b"""'),
            ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
            ("C:\\my dir\\", '"C:\\my dir\\\\"'),
            ('a\\"b', '"a\\\\""b"'),
        ],
    )
    def test_a_scripts_arguments_stay_text(self, line, argument, quoted):
        assert line("npx", argument) == f'{self.CMD}"node/npx.cmd {quoted}"'

    def test_a_line_break_is_refused_only_for_a_script(self, line):
        assert line("python", "a\nb") == "venv/python.exe a\nb"
        with pytest.raises(OSError, match="line break"):
            line("npx", "a\nb")
