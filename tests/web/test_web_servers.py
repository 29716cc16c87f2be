"""The lines that setup prints, in Debian's nginx, Apache and Caddy."""

import re
import signal
from contextlib import suppress
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest

from harness.processes import LOOPBACK, free_port, wait_until
from harness.web import WebPage, WebServer
from spamd.admin.setup.web_server import web_server_lines
from spamd.config import load_config


@pytest.mark.parametrize("kind", ["nginx", "Apache", "Caddy"])
def test_the_page_works_behind_it_and_no_link_is_logged(kind, site, hold, link, as_root):
    client, servers, keys = build_opener(ProxyHandler({}), HTTPCookieProcessor()), [], []

    def fetch(request):
        try:
            with client.open(request, timeout=60) as answer:
                return answer.status, answer.read().decode()
        except HTTPError as error:
            assert error.headers.get_content_type() == "text/html"
            return error.code, error.read().decode()

    with WebPage(site) as web:
        for prefix in ("", "/mail/spam"):
            port, held = free_port(), hold()
            origin = f"http://{LOOPBACK}:{port}"
            site.configure(web={"url": origin + prefix})
            web.process.send_signal(signal.SIGHUP)
            wait_until(lambda: web.log().count("config reloaded") > len(servers), "the reload")
            titles = web_server_lines(load_config(site.config_path))
            (lines,) = (lines for title, lines in titles.items() if title.startswith(kind))
            servers.append(WebServer(kind, site.folder / f"server{port}", port, lines))
            with servers[-1]:
                url = link("alice@example.org")
                keys.append(url.rpartition(".")[2])
                _, page = fetch(url)
                paths = re.findall(r'(?:href|src)="(/[^"]*)"', page)
                assert f"{prefix}/mail/{held}" in paths
                assert {fetch(origin + path)[0] for path in (*paths, prefix)} == {200}
                form = {"token": re.search(r'"token" value="(\w+)', page)[1], "do": "spam", "id": held}
                request = Request(f"{origin}{prefix}/", urlencode(form).encode(), {"Origin": origin})
                assert "as spam." in fetch(request)[1]
                if prefix:
                    web.stop()
                    for status, text in map(fetch, (url, request)):
                        assert (status, "No mail is lost" in text) == (503, True)
                    with suppress(HTTPError):
                        client.open(f"{origin}/another-page", timeout=60).close()
                    wait_until(lambda: "another-page" in servers[-1].all_logs(), "other pages to be logged")
    logs = web.log() + "".join(server.all_logs() for server in servers)
    assert not [key for key in keys if key in logs]
