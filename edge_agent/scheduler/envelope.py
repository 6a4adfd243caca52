"""Holds the board's resources against its profile, and says in words which limit is crossed."""

import datetime as dt

from edge_agent.scheduler.probes import Resources
from fleet_core.profile import Profile


class Envelope:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._hot = False

    def metered(self, resources: Resources) -> bool:
        """A modem behind a router looks unmetered to the system, so the profile's word for it stands."""
        return self._profile.link.metered or bool(resources.metered)

    def objection(self, resources: Resources, time: dt.time) -> str | None:
        """Why the board must not train now."""
        profile = self._profile
        if heat := self._heat(resources.temperature_c):
            return heat
        if resources.throttled:
            return "the board is throttled, by heat or a weak power supply"
        if span := profile.quiet_span(time):
            return f"quiet hours, {span}"
        if power := self._power(resources):
            return power
        if self.metered(resources) and not profile.link.train_when_metered:
            return "the link is metered"
        if resources.memory_mib is not None and resources.memory_mib < profile.memory.needed_mib:
            return f"other programs leave less than the {profile.memory.needed_mib} MiB that training needs"
        if resources.cpu_share is not None and resources.cpu_share > profile.cpu.busy_share:
            return f"other programs take over {profile.cpu.busy_share:.0%} of the processor"
        return None

    def _heat(self, temperature_c: float | None) -> str | None:
        heat = self._profile.heat
        self._hot = temperature_c is not None and (
            temperature_c > heat.resume_c if self._hot else temperature_c >= heat.pause_c
        )
        return f"too hot; training resumes at {heat.resume_c:g} C" if self._hot else None

    def _power(self, resources: Resources) -> str | None:
        power = self._profile.power
        if power.only_charging and resources.charging is False:
            return "not charging"
        if resources.battery_share is not None and resources.battery_share < power.least_battery_share:
            return f"the battery is below {power.least_battery_share:.0%}"
        return None
