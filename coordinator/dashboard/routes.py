"""The dashboard's addresses, and who may see them. Its cookie opens these pages only, never the API."""

from collections.abc import Awaitable, Callable, Mapping
from importlib.resources import files
from urllib.parse import parse_qs, quote

import structlog
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from coordinator.api.guard import Guard, read_body
from coordinator.api.operations import Role
from coordinator.dashboard.listing import Query
from coordinator.dashboard.pages import ROOT, Pages
from coordinator.dashboard.sessions import LIFE_S, Sessions
from coordinator.dashboard.snapshot import Ask, Snapshots
from coordinator.home.folder import Home
from coordinator.service.refusals import NotFound
from fleet_core.errors import InputError

SESSIONS = "dashboard.sessions"
FORM_BYTES = 4096
ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, browsers would also blank the Origin of our forms
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[Request], Awaitable[Response]]
log = structlog.get_logger()


def dashboard_routes(home: Home, guard: Guard, ask: Ask) -> list[Route]:
    site = _Site(home, guard, ask)
    return [
        site.route("/", site.enter, Role.ANYONE),
        site.route(f"{ROOT}/static/{{name}}", site.asset, Role.ANYONE),
        site.route(f"{ROOT}/sign-out", site.sign_out, Role.ANYONE, "POST"),
        site.route(f"{ROOT}/{{page:path}}", site.sign_in, Role.ANYONE, "POST"),
        site.route(f"{ROOT}/", site.overview, Role.VIEWER),
        site.route(f"{ROOT}/devices/{{name}}", site.device, Role.VIEWER),
        site.route(f"{ROOT}/jobs/{{job_id}}", site.job, Role.VIEWER),
        site.route(f"{ROOT}/{{page:path}}", site.missing, Role.VIEWER),
    ]


class _Site:
    def __init__(self, home: Home, guard: Guard, ask: Ask) -> None:
        self._guard, self._snapshots, self._pages = guard, Snapshots(ask), Pages(home.settings.fleet)
        self._sessions = Sessions(home / SESSIONS, guard.tokens.values())
        self._assets = {name: (files(__package__) / "static" / name).read_bytes() for name in ASSETS}
        # Browsers share a host's cookies among its ports, where other fleets may be.
        self._cookie = f"__Host-wayside-{home.settings.api_port}"

    def route(self, path: str, handle: Handler, role: Role, method: str = "GET") -> Route:
        async def guarded(request: Request) -> Response:
            try:
                self._guard.admit(
                    request, role, self._sessions.token_for(request.cookies.get(self._cookie, ""))
                )
                if method == "POST":
                    _check_origin(request)
                response = await handle(request)
            except HTTPException as error:
                response = self._refuse(request, error.status_code, error.detail, error.headers)
            except InputError as error:
                response = self._refuse(request, 404 if isinstance(error, NotFound) else 400, str(error))
            response.headers.update(HEADERS)
            return response

        return Route(
            path, guarded, methods=[method], middleware=[Middleware(GZipMiddleware, compresslevel=4)]
        )

    async def enter(self, _request: Request) -> Response:
        return RedirectResponse(f"{ROOT}/", 303)

    async def asset(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in ASSETS:
            return await self.missing(request)
        return Response(self._assets[name], media_type=ASSETS[name])

    async def sign_in(self, request: Request) -> Response:
        """The form stands in for whatever page was asked for and posts to it, so that is where it leads."""
        form = parse_qs((await read_body(request, FORM_BYTES)).decode(errors="replace"))
        token = form.get("token", [""])[0].strip()
        self._guard.admit(request, Role.VIEWER, token)
        log.info("signed in", address=request.client and request.client.host)
        query = f"?{request.url.query}" if request.url.query else ""
        response = RedirectResponse(f"{ROOT}/{quote(request.path_params['page'])}{query}", 303)
        response.set_cookie(self._cookie, self._sessions.begin(token), LIFE_S, secure=True, httponly=True)
        return response

    async def sign_out(self, request: Request) -> Response:
        self._sessions.end(request.cookies.get(self._cookie, ""))
        response = await self.enter(request)
        response.delete_cookie(self._cookie, secure=True, httponly=True)
        return response

    async def overview(self, request: Request) -> Response:
        query = Query.parse(request.query_params)
        return HTMLResponse(
            await run_in_threadpool(self._pages.overview, await self._snapshots.latest(), query)
        )

    async def device(self, request: Request) -> Response:
        name = request.path_params["name"]
        return HTMLResponse(await run_in_threadpool(self._pages.device, await self._snapshots.latest(), name))

    async def job(self, request: Request) -> Response:
        try:
            job_id = int(request.path_params["job_id"])
        except ValueError:
            return await self.missing(request)
        return HTMLResponse(
            await run_in_threadpool(self._pages.job, await self._snapshots.latest(job_id), job_id)
        )

    async def missing(self, _request: Request) -> Response:
        raise NotFound("there is no such page")

    def _refuse(
        self, request: Request, status: int, problem: str, headers: Mapping[str, str] | None = None
    ) -> Response:
        posted = request.method == "POST"
        if posted:
            log.warning("refused", status=status, path=ROOT, address=request.client and request.client.host)
        page = self._pages.sign_in(refused=posted) if status == 401 else self._pages.problem(problem)
        return HTMLResponse(page, status, headers)


def _check_origin(request: Request) -> None:
    """Refuses a form that any other site, or another port of this host, made the browser send."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if not (site == "same-origin" if site else origin == f"https://{request.headers.get('Host')}"):
        raise HTTPException(
            403, "this form did not come from the dashboard. Open the dashboard and try again"
        )
