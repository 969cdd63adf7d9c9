"""A result that is pickled keeps more than its file does: functions, arrays and a hunt's case."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np

import vkkit

ECHO = "import pickle, sys; sys.stdout.buffer.write(pickle.dumps(pickle.load(sys.stdin.buffer)))"


def test_every_result_comes_back_from_another_process(results):
    sent = cloudpickle.dumps(results)
    echoed = subprocess.run([sys.executable, "-c", ECHO], input=sent, stdout=subprocess.PIPE, check=True)
    back = pickle.loads(echoed.stdout)
    for kind, result in results.items():
        assert (type(back[kind]), repr(back[kind])) == (type(result), repr(result))
        assert back[kind].json() == result.json()
    np.testing.assert_equal(back["Report"].outputs["dst"].arrays(), results["Report"].outputs["dst"].arrays())
    assert repr(back["Tuning"].best) == repr(results["Tuning"].best)
    hunt = back["Hunt"]
    assert vkkit.check(hunt.kernel, hunt.case, device="sim").findings[0].kind == hunt.findings[0].kind
