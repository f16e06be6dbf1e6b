"""An object for the tests of child processes. It imports nothing heavy, so that they start quickly."""

import os
import signal
import subprocess
import sys
import time

from coevo_jax.errors import InputError
from coevo_jax.support.child import emit


class Puppet:
    def __init__(self, refuse=False):
        if refuse:
            raise InputError("not like this")

    def echo(self, value):
        return value

    def has_imported(self, module):
        return module in sys.modules

    def noisy(self):
        print('{"result": "printed"}')
        os.write(1, b'{"result": "written"}\n\xff' + b"x" * 200_000)
        emit(step=1)
        return sys.stdin.read()

    def fail(self, kind):
        raise {"input": InputError, "os": OSError, "other": KeyError}[kind]("the cause")

    def crash(self, killed):
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGKILL) if killed else os._exit(7)

    def hang(self):
        emit(pid=os.getpid())
        time.sleep(60)

    def hold(self, path):
        import filelock

        with filelock.FileLock(path):
            self.hang()

    def spawn(self, path):
        """Start a process of its own, which holds the lock `path`."""
        code = "import filelock, sys, time\nwith filelock.FileLock(sys.argv[1]): print(flush=True); time.sleep(60)"
        subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE).stdout.readline()

    def judge_beside_a_gpu(self):
        from coevo_jax.support import accelerators
        from coevo_jax.support.tensors import judging_device

        accelerators.has_gpu = lambda: True
        return judging_device()

    def mumble(self):
        print("no line end", end="")
