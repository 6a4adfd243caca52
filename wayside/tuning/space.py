"""Which settings a search varies, and between what values."""

import math
from collections.abc import Sequence

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from fleet_core.errors import InputError
from wayside.simulation.settings import Simulation
from wayside.tuning.jobs import Given, key_of

Space = dict[str, BaseDistribution]

MOST_SETTINGS, MOST_CHOICES = 32, 64
WIDE = 4  # a range whose ends are this many times apart is searched on a log scale
# With another of these, error or epsilon would no longer measure the same thing from trial to trial.
FIXED = (
    *("task", "seed", "seeds", "baselines", "data.paths", "promotion.examples"),
    *("privacy.unit", "privacy.delta", "privacy.mode"),
)


def search_space(given: Given, varied: Sequence[str]) -> Space:
    """From `KEY=LOW..HIGH` and `KEY=A,B,C`. With none: the usual settings, less those that `--set` has fixed."""
    if not varied:
        pinned = set(map(key_of, given.overrides))
        varied = [line for line in _usual(given.load()) if key_of(line) not in pinned]
    if not 0 < len(varied) <= MOST_SETTINGS:
        raise InputError(
            f"there are {len(varied)} settings to vary. Give --vary from 1 to {MOST_SETTINGS} times"
        )
    space: Space = {}
    for line in varied:
        key, _, text = (part.strip() for part in line.partition("="))
        key = key if key.lower().startswith("options.") else key.lower()
        if key in FIXED:
            raise InputError(
                f"--vary {line}: trials with another {key} cannot be compared. Give it with --set"
            )
        if key in space:
            raise InputError(f"--vary {line}: {key} is varied twice. Keep one")
        space[key] = _distribution(given, key, text, f"--vary {line}")
    return space


def _usual(job: Simulation) -> list[str]:
    rate, budget = job.training.learning_rate, job.privacy.budget
    # A job that has noise never gets less of it.
    budgets = (budget, budget / 2, budget / 4) if job.privacy.noised else ("inf", 8)
    return [
        f"rounds={max(job.rounds // 4, 1)}..{min(2 * job.rounds, 1_000_000)}",
        f"training.learning_rate={rate / 4:.3g}..{min(4 * rate, 100):.3g}",
        "server.momentum=0.0..0.9",
        "compression.keep=0.1..1.0",
        "compression.upload_bits=2..8",
        "compression.download_bits=2..8",
        f"privacy.epsilon={','.join(str(one) for one in budgets if float(one) >= 0.01)}",
    ]


def _distribution(given: Given, key: str, text: str, place: str) -> BaseDistribution:
    ranged = ".." in text and "," not in text and "/" not in text
    words = [word.strip() for word in text.strip("[]").split(".." if ranged else ",")]
    if not all(words) or len(words) > (2 if ranged else MOST_CHOICES):
        raise InputError(f"{place}: write KEY=LOW..HIGH, or KEY=A,B,C with at most {MOST_CHOICES} choices")
    if ".." in text and not ranged and "/" not in text:
        raise InputError(f"{place}: a range takes no commas. Write decimals with a point, as in 0.1..0.5")
    ends = [_setting(given, key, word, place) for word in words]
    if not ranged:
        return CategoricalDistribution(list(dict.fromkeys(words)))
    low, high = ends
    if not (
        isinstance(low, int | float) and isinstance(high, int | float) and -math.inf < low < high < math.inf
    ):
        raise InputError(
            f"{place}: a range needs two finite numbers, the lower first. Or list choices: A,B,C"
        )
    log = low > 0 and high >= WIDE * low
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)


def _setting(given: Given, key: str, word: str, place: str) -> object:
    """The word as the job reads it, which tells whether the setting is a whole number."""
    try:
        value: object = given.load(over=[f"{key}={word}"])
    except InputError as error:
        raise InputError(f"{place}: {str(error).removeprefix('--set: ')}") from None
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else getattr(value, part, None)
    return value
