"""Who gets into the dashboard, over real HTTPS."""

import contextlib
import http.client
from urllib.parse import urlencode

import pytest
import structlog.testing

from coordinator.api.requests import Newcomer
from coordinator.dashboard import sessions
from coordinator.dashboard.routes import SESSIONS
from coordinator.dashboard.sessions import Sessions
from coordinator.home import folder
from fleet_core.identity.https import trusting
from tests.coordinator.dashboard_rig import Site

TOKEN = "a-token-of-the-fleet"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.invite(Newcomer(name="secret-unit"))
        yield site


def call(site, path, form=None, **headers):
    tls = trusting(site.home.read(folder.AUTHORITY))
    connection = http.client.HTTPSConnection("127.0.0.1", site.home.settings.api_port, context=tls)
    with contextlib.closing(connection):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(
            *(("GET", path, None) if form is None else ("POST", path, urlencode(form))), headers
        )
        answer = connection.getresponse()
        answer.text = answer.read().decode()
        return answer


def cookie_for(site, token):
    return call(site, "/dashboard/", {"token": token}, Origin=site.url).headers["Set-Cookie"].split(";")[0]


@pytest.mark.parametrize("page", ["", "devices/secret-unit", "jobs/1", "nowhere"])
def test_a_stranger_gets_the_sign_in_form_and_nothing_of_the_fleet(site, page):
    name = cookie_for(site, site.token).partition("=")[0]
    for cookie in ("", f"{name}=made-up", f"{name}={site.token}"):
        answer = call(site, f"/dashboard/{page}?token={site.token}", Cookie=cookie)
        assert answer.status == 401
        assert 'type="password"' in answer.text
        assert "secret-unit" not in answer.text and site.token not in answer.text


@pytest.mark.parametrize("file", [folder.OPERATOR_TOKEN, folder.VIEWER_TOKEN])
def test_signing_in_leads_to_the_page_asked_for_and_leaves_the_token_nowhere(site, file):
    token = site.home.read(file).strip()
    with structlog.testing.capture_logs() as logs:
        answer = call(site, "/dashboard/?q=unit", {"token": f" {token}\n"}, Origin=site.url)
        refused = call(site, "/dashboard/", {"token": token + "é"}, Origin=site.url)
    assert (answer.status, answer.headers["Location"]) == (303, "/dashboard/?q=unit")
    cookie, *flags = answer.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(flags)
    assert "secret-unit" in call(site, "/dashboard/", Cookie=cookie).text
    assert refused.status == 401 and "Set-Cookie" not in refused.headers
    assert [entry["event"] for entry in logs] == ["signed in", "refused"]
    assert token not in f"{logs}{answer.headers}{refused.text}{site.home.read(SESSIONS)}"
    assert cookie.partition("=")[2] not in site.home.read(SESSIONS)


def test_the_cookie_does_not_open_the_api(site):
    cookie = cookie_for(site, site.token)
    assert call(site, "/v1/devices", Cookie=cookie).status == 401
    assert call(site, "/v1/devices/secret-unit/revoke", {}, Cookie=cookie, Origin=site.url).status == 401


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://127.0.0.1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_a_form_from_elsewhere_neither_signs_in_nor_out(site, source):
    cookie = cookie_for(site, site.token)
    assert call(site, "/dashboard/", {"token": site.token}, **source).status == 403
    assert call(site, "/dashboard/sign-out", {}, Cookie=cookie, **source).status == 403
    assert call(site, "/dashboard/sign-out", Cookie=cookie).status == 404
    assert call(site, "/dashboard/", Cookie=cookie).status == 200


def test_signing_out_voids_a_copied_cookie_and_no_other(site):
    cookie, other = cookie_for(site, site.token), cookie_for(site, site.token)
    assert call(site, "/dashboard/sign-out", {}, Cookie=cookie, Origin=site.url).status == 303
    assert [call(site, "/dashboard/", Cookie=one).status for one in (cookie, other)] == [401, 200]


@pytest.mark.parametrize(
    ("page", "status"),
    [
        ("?state=<b>", 400),
        ("?page=0", 400),
        ("?area=1,2,3", 400),
        ("?area=nan,0,0,0", 400),
        ("?area=a,b,c,d", 400),
        ("?q=" + "x" * 2000, 400),
        ("?page=999&job=7&unheard=1", 200),
        ("devices/<b>", 404),
        ("jobs/x", 404),
        ("jobs/" + "9" * 40, 404),
        ("static/routes.py", 404),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_address_gets_a_page_that_says_so(site, page, status):
    answer = call(site, f"/dashboard/{page}", Authorization=f"Bearer {site.token}")
    assert answer.status == status
    assert "<b>" not in answer.text.partition("<h1>")[2] or status == 200
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_an_oversized_form_is_refused(site):
    assert call(site, "/dashboard/", {"token": "x" * 5000}, Origin=site.url).status == 413


def test_a_session_outlasts_a_restart_but_not_its_life_or_its_token(tmp_path):
    path = tmp_path / SESSIONS
    cookie = Sessions(path, [TOKEN.encode()], lambda: 0).begin(TOKEN)
    assert Sessions(path, [TOKEN.encode()], lambda: sessions.LIFE_S - 1).token_for(cookie) == TOKEN
    assert Sessions(path, [TOKEN.encode()], lambda: sessions.LIFE_S).token_for(cookie) is None
    assert Sessions(path, [b"its-replacement"], lambda: 0).token_for(cookie) is None
    path.write_bytes(b'{"\xff')
    assert Sessions(path, [TOKEN.encode()], lambda: 0).token_for(cookie) is None


def test_the_oldest_session_makes_room(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_SESSIONS", 2)
    held = Sessions(tmp_path / SESSIONS, [TOKEN.encode()])
    cookies = [held.begin(TOKEN) for _ in range(3)]
    assert [held.token_for(cookie) for cookie in cookies] == [None, TOKEN, TOKEN]


def test_on_a_full_disk_signing_in_works_and_signing_out_lasts(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    held = Sessions(tmp_path / SESSIONS, [TOKEN.encode()])
    before = held.begin(TOKEN)
    monkeypatch.setattr(sessions, "write_durably", full)
    held.end(before)
    assert held.token_for(held.begin(TOKEN)) == TOKEN
    assert Sessions(tmp_path / SESSIONS, [TOKEN.encode()]).token_for(before) is None
