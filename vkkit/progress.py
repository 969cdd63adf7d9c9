"""What `progress=` means, for every verb that takes it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from vkkit.errors import UsageError


@dataclass(frozen=True)
class Progress:
    """How far a verb has come. A function that is given as `progress=` is called with one after each case.

    Attributes
    ----------
    share : float
        From 0 to 1: of the cases or candidates, or of the budget if that will end first.
    stage : str
        What the verb is doing.
    done, total : int, int or None
        Cases, candidates or runs so far, and how many there are. A hunt has no total.
    """

    share: float
    stage: str
    done: int
    total: int | None = None


ProgressLike = Callable[..., object] | bool | None
Reporter = Callable[[Progress], object]


@contextmanager
def reporting(progress: ProgressLike, verb: str) -> Iterator[Reporter]:
    """A function that passes each Progress on: to the caller's function, to a bar if True, or nowhere."""
    if callable(progress):
        yield progress if _takes_only_one(progress) else lambda now: progress(*_as_pair(now))
    elif progress not in (None, False, True):
        raise UsageError(f"progress is True, False or a function, not {progress!r}")
    elif progress:
        from tqdm.auto import tqdm

        with tqdm(total=1, desc=verb, leave=False, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as bar:

            def show(now: Progress) -> None:
                bar.set_postfix_str(f"{now.done:,} of {now.total:,}" if now.total else now.stage, False)
                bar.update(now.share - bar.n)

            yield show
    else:
        yield lambda now: None


def _takes_only_one(function: Callable[..., object]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in such as print, which has no signature
        return False
    for count in (2, 1):
        with suppress(TypeError):
            signature.bind(*range(count))
            return count == 1
    raise UsageError(f"a progress function takes one argument, but this one takes {signature}")


def _as_pair(now: Progress) -> tuple[object, object]:
    """The arguments for a function of two parameters: done and total, or in a hunt, share and stage."""
    return (now.share, now.stage) if now.total is None else (now.done, now.total)
