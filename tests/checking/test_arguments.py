"""`cases=`, `progress=` and `budget=` mean the same in every verb."""

import pytest
from samples import SCALES, passes, scale

import vkkit
from vkkit.timing import bench, compare

CASES = [SCALES.at(n=5), SCALES.at(n=70)]
TUNED = scale("x = 64", "x = WG")
VERBS = {
    "check": lambda **named: vkkit.check(scale(), cases=CASES, **named),
    "bench": lambda **named: vkkit.bench(scale(), cases=CASES, budget=0.01, **named),
    "compare": lambda **named: vkkit.compare({"a": scale(), "b": scale()}, cases=CASES, budget=0.01, **named),
    "hunt": lambda **named: vkkit.hunt(scale(), cases=CASES, budget=0.2, **named),
    "tune": lambda **named: vkkit.tune(TUNED, cases=CASES[1], space={"WG": [32]}, **named),
}


@pytest.mark.parametrize("verb", VERBS)
def test_progress_is_a_function_of_one_value_or_a_bar(verb, capsys):
    heard = []
    VERBS[verb](progress=heard.append)
    shares = [now.share for now in heard]
    assert shares and shares == sorted(shares) and shares[0] >= 0 and shares[-1] <= 1 and heard[-1].stage
    assert verb == "hunt" or (shares[-1], heard[-1].done) == (1, heard[-1].total)
    assert not capsys.readouterr().err
    with pytest.raises(vkkit.UsageError, match="progress is True, False or a function"):
        VERBS[verb](progress="yes")
    with pytest.raises(vkkit.UsageError, match="takes one argument"):
        VERBS[verb](progress=lambda: None)


def test_true_shows_a_bar(capsys):
    passes(VERBS["check"](progress=True))
    assert "check:" in capsys.readouterr().err


def test_the_verbs_of_one_case_take_it_as_cases_too():
    assert vkkit.run(scale(), cases=CASES[0])["dst"].size == 5
    assert vkkit.debug(scale(), cases=CASES[0]).lines
    with pytest.raises(vkkit.UsageError, match="case= is another name for cases="):
        vkkit.run(scale(), CASES[0], case=CASES[0])
    with pytest.raises(vkkit.UsageError, match="run expected a Case"):
        vkkit.run(scale())


def test_the_cases_share_the_budget(monkeypatch):
    granted, sampled, race = [], bench._sampled, compare.SideBySide.run
    monkeypatch.setattr(bench, "_sampled", lambda *given: granted.append(given[2]) or sampled(*given))
    monkeypatch.setattr(compare.SideBySide, "run", lambda *given: granted.append(given[1]) or race(*given))
    VERBS["bench"](), VERBS["compare"]()
    assert granted == [0.005] * 4
