"""Trials for a child process, in a module that it can import in no time."""

import os
import signal
import time


def crash(queue):
    print("the driver's last words", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def hang(queue):
    time.sleep(600)


def sound(queue):
    return None


def wrong(queue):
    return "1 of 2 values are wrong"
