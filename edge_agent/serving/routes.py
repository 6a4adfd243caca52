"""A roadside unit's HTTP paths: readings in; forecasts and alerts out."""

from http import HTTPStatus
from urllib.parse import parse_qs
from wsgiref.types import WSGIEnvironment

import msgspec

from edge_agent.readings.pushed import MAX_BODY_BYTES, Inlet, TooFast, TooMuch
from edge_agent.readings.store import Store
from edge_agent.serving.forecaster import Forecaster
from edge_agent.serving.web import Answer, Route

FRESH_S = 10.0  # the longest that `?fresh` waits


class TrafficRoutes:
    def __init__(self, store: Store, inlet: Inlet, forecaster: Forecaster) -> None:
        self._store, self._inlet, self._forecaster = store, inlet, forecaster
        self.table: dict[str, Route] = {
            "/readings": ("POST", self._readings),
            "/forecast": ("GET", self._forecast),
            "/alerts": ("GET", lambda _: (HTTPStatus.OK, forecaster.bulletin.alerts)),
        }

    def _readings(self, request: WSGIEnvironment) -> Answer:
        try:
            receipt = self._inlet.take(request["wsgi.input"].read(MAX_BODY_BYTES + 1))
        except TooMuch as error:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error)
        except TooFast as error:
            return HTTPStatus.TOO_MANY_REQUESTS, str(error)
        if not self._store.flush():
            problem = f"the readings are in use, but not on disk ({self._store.disk_problem}). Send them again later"
            return HTTPStatus.INSUFFICIENT_STORAGE, problem
        taken = receipt.stored + receipt.repeated + receipt.corrected
        return HTTPStatus.UNPROCESSABLE_ENTITY if receipt.set_aside and not taken else HTTPStatus.OK, receipt

    def _forecast(self, request: WSGIEnvironment) -> Answer:
        text = request.get("QUERY_STRING", "").encode("latin-1").decode(errors="replace")
        query = parse_qs(text, keep_blank_values=True)
        if query.keys() - {"sensor", "fresh"}:
            return HTTPStatus.BAD_REQUEST, "the parameters are sensor=NAME and fresh"
        bulletin = self._forecaster.fresh(FRESH_S) if "fresh" in query else self._forecaster.bulletin
        if not bulletin.sensors:
            return HTTPStatus.SERVICE_UNAVAILABLE, "no readings yet. `wayside agent status` may say why"
        if wanted := set(query.get("sensor", ())):
            sensors = [one for one in bulletin.sensors if one.sensor in wanted]
            if unknown := wanted - {one.sensor for one in sensors}:
                problem = (
                    f"no sensor {min(unknown)[:60]!r}. They have names like {bulletin.sensors[0].sensor!r}"
                )
                return HTTPStatus.NOT_FOUND, problem
            alerts = [one for one in bulletin.alerts if one.sensor in wanted]
            bulletin = msgspec.structs.replace(bulletin, sensors=sensors, alerts=alerts)
        return HTTPStatus.OK, bulletin
