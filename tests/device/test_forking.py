from tests.support import run_python

CHILD = """
import os, signal, warnings, numpy as np, clgemm
warnings.simplefilter("ignore", DeprecationWarning)
a = np.ones((2, 2), "float32")

def multiply():
    return clgemm.gemm(a, a, config=clgemm.GemmConfig(m0=1, n0=2, k0=2))[0, 0]

def in_a_child():
    if os.fork() == 0:
        signal.alarm(120)
        try:
            print(multiply(), flush=True)
        except clgemm.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

in_a_child()
multiply()
in_a_child()
print(multiply())
"""


def test_a_fork_works_before_the_first_call_and_is_refused_after_it():
    before, after, parent = run_python(CHILD).splitlines()
    assert before == parent == "2.0"
    assert "spawn" in after
