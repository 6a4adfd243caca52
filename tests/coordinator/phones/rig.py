"""A phone's key and calls, without a browser."""

from coordinator.phones.names import phone_name
from coordinator.phones.roll import Application, Departure
from fleet_core.identity.enrolment import claim
from fleet_core.identity.keys import Identity


class Handset:
    def __init__(self, code=None):
        self._key, self._code = Identity("", ""), code
        self.name, self.secret = phone_name(self._key.public_key), self._key.secret

    def prove(self, subject):
        return self._key.signer.sign(claim(subject))

    @property
    def application(self):
        return Application(self._key.public_key, self.prove("join"), self._code)

    @property
    def departure(self):
        return Departure(self.name, self.prove(f"leave {self.name}"))

    @property
    def password(self):
        return self.prove(f"connect {self.name}")

    def join(self, roll, address="192.0.2.1"):
        self.name = roll.join(self.application, address).name
        return self
