"""The real parties on threads, with their letters passed on by the real relay, in memory."""

import contextlib
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from coordinator.lockstep.relay import Relay
from edge_agent.privacy.ledger import Ledger
from edge_agent.privacy.policy import Policy
from edge_agent.vertical.post import Post
from edge_agent.vertical.task import Holding
from edge_agent.vertical.training import Middle, Operator, Party
from fleet_core.lockstep.member import Member, Silent
from fleet_core.lockstep.messages import Enlist
from wayside.operating.vertical import make_plan
from wayside.simulation.settings import load_simulation

EXAMPLE = Path(__file__).parents[2] / "examples/split-table"
TWO_PAIRS = ('data.pairs=[["ab","a","b"],["bc","b","c"]]', "data.cloud=cloud")
ONE_PAIR = ('data.pairs=[["ab","a","b"]]',)
_TASK = runpy.run_path(str(EXAMPLE / "task.py"))


def table_plan(*overrides):
    return make_plan(load_simulation(EXAMPLE / "job.toml", overrides), 1, testing=False)


def table_holdings(**people):
    """Each operator's two columns, or each middle's answers, for these numbers of people."""
    held = {}
    for name, numbers in people.items():
        if len(name) == 1:
            rows = np.random.default_rng(ord(name)).normal(size=(1000, 2)).astype(np.float32)
            held[name] = Holding(_TASK["Columns"]({str(at): rows[at] for at in numbers}))
        else:
            held[name] = Holding(_TASK["Answers"]({str(at): [at % 2] for at in numbers}))
    return held


def parties_for(plan, holdings, root):
    """As they start, or start again, from their state under `root`."""
    parties = {}
    for name in plan.terms.parties.everyone:
        if name in holdings:
            kind = Middle if name in plan.terms.parties.middles else Operator
            (root / name).mkdir(parents=True, exist_ok=True)
            ledger = Ledger(Policy(), root / name / "ledger.json")
            parties[name] = kind(plan, holdings[name], ledger, root / name / "progress")
        else:
            parties[name] = Party(plan)
    return parties


class Tapped(Post):
    def __init__(self, tap, *arguments):
        super().__init__(*arguments)
        self.tap = tap

    def send(self, name, topic, content):
        self.tap(self.name, name, topic, content)
        super().send(name, topic, content)


def converse(plan, works, tap=lambda *_: None):
    """Each party's result. A `tap` that raises Silent is a crash, and then the results are None."""
    names, lock, posts = tuple(works), threading.Lock(), {}
    relay, keys = Relay(1, plan.terms.job.lockstep), {name: X25519PrivateKey.generate() for name in names}
    for name, key in keys.items():
        relay.receive(name, Enlist(1, key.public_key().public_bytes_raw(), 3, ()), 0)

    def mail(sender, letter):
        with lock:
            for name, passed in relay.receive(sender, letter, 0):
                posts[name].deliver(passed)

    def attend(name):
        with contextlib.suppress(Silent):
            try:
                return works[name](posts[name])
            except BaseException:
                for post in posts.values():
                    post.close()
                raise

    for name, seating in [sent for sent in relay.tick(0, True, True) if sent[1].names == names]:
        member = Member(seating, seating.names.index(name), keys[name], False)
        posts[name] = Tapped(tap, 1, member, 120, partial(mail, name))
    with ThreadPoolExecutor(len(names)) as pool:
        return dict(zip(names, pool.map(attend, names), strict=True))


def train(plan, holdings, root, tap=lambda *_: None):
    parties = parties_for(plan, holdings, root)
    converse(plan, {name: party.work for name, party in parties.items()}, tap)
    return parties
