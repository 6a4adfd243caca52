"""The operator's side of the API. It needs three files of the fleet's folder: settings, authority and token."""

import math
import re
import ssl
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from coordinator.api import records as r
from coordinator.api import requests as q
from coordinator.home import folder
from coordinator.home.settings import NAME
from fleet_core.arrays import pack_weights
from fleet_core.artifact.bundle import pack_artifact
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.identity.https import Remote, trusting

MOST_ANSWER_BYTES = 256 << 20


class Client:
    def __init__(self, path: Path) -> None:
        home = self.home = folder.Home.open(path)
        host = home.settings.local_host if (home / folder.STORE).exists() else home.settings.host
        may_only_read = not (home / folder.OPERATOR_TOKEN).exists() and (home / folder.VIEWER_TOKEN).exists()
        token = home.read(folder.VIEWER_TOKEN if may_only_read else folder.OPERATOR_TOKEN)
        try:
            tls = trusting(home.read(folder.AUTHORITY))
        except (ssl.SSLError, TypeError, ValueError):
            raise InputError(
                f"{home / folder.AUTHORITY}: not a certificate. Copy it from the coordinator"
            ) from None
        self.remote = Remote(host, home.settings.api_port, tls, quote(token.strip()), 90, MOST_ANSWER_BYTES)

    def fleet(self) -> r.FleetView:
        return self.remote.call("GET", "/v1/fleet", r.FleetView)

    def devices(self) -> list[r.DeviceView]:
        return self.remote.call("GET", "/v1/devices", list[r.DeviceView])

    def device(self, name: str) -> r.DeviceView:
        return self.remote.call("GET", _device(name), r.DeviceView)

    def invite(self, devices: Sequence[q.Newcomer], valid_days: float = 7) -> list[r.Invitation]:
        body = {"devices": devices, "valid_days": valid_days}
        return self.remote.call("POST", "/v1/devices", list[r.Invitation], body)

    def place(self, name: str, placement: q.Placement) -> r.DeviceView:
        return self.remote.call("PUT", _device(name), r.DeviceView, placement)

    def revoke(self, name: str) -> r.DeviceView:
        return self.remote.call("POST", f"{_device(name)}/revoke", r.DeviceView)

    def jobs(self) -> list[r.JobView]:
        return self.remote.call("GET", "/v1/jobs", list[r.JobView])

    def job(self, job_id: int, limit: int = 500) -> r.JobDetail:
        return self.remote.call("GET", f"/v1/jobs/{job_id}?limit={limit}", r.JobDetail)

    def submit(self, plan: q.Plan, artifact: Artifact) -> r.JobView:
        body = msgspec.to_builtins(submission(plan, artifact))
        if plan.job.privacy.epsilon == math.inf:  # JSON would make it null, which means the mode's default
            body["plan"]["job"]["privacy"]["epsilon"] = "inf"
        return self.remote.call("POST", "/v1/jobs", r.JobView, body)

    def stop(self, job_id: int) -> r.JobView:
        return self.remote.call("POST", f"/v1/jobs/{job_id}/stop", r.JobView)

    def roll_back(self, job_id: int, version: int | None = None) -> r.JobView:
        return self.remote.call("POST", f"/v1/jobs/{job_id}/rollback", r.JobView, q.Rollback(version=version))

    def alert(self, job_id: int, alarm: q.Alarm) -> r.Alerted:
        return self.remote.call("POST", f"/v1/jobs/{job_id}/alert", r.Alerted, alarm)

    def audit(self, limit: int = 100) -> list[r.AuditEntry]:
        return self.remote.call("GET", f"/v1/audit?limit={limit}", list[r.AuditEntry])


def submission(plan: q.Plan, artifact: Artifact) -> q.Submission:
    shared = pack_weights(artifact.weights[: artifact.manifest.shared])
    return q.Submission(plan=plan, bundle=pack_artifact(artifact), weights=shared)


def _device(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise InputError(f"there is no device {name[:80]!r}. `wayside fleet status` lists them")
    return f"/v1/devices/{name}"
