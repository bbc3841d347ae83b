"""The command itself, on a free port of the loopback address."""

import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from corpora import FIXTURES, saved_model

import plait

QUERY = (FIXTURES / "queries.txt").read_text("utf-8").splitlines()[0]


@contextmanager
def server(*arguments):
    command = [sys.executable, "-m", "plait", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if "serving on" in line).split()[-1]
            with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
                yield process, client
        finally:
            process.terminate()


def test_it_follows_its_file_and_finishes_its_requests(tmp_path):
    first, second = (saved_model(name, tmp_path) for name in ("intent-3", "entities-2"))
    answers = [json.loads(json.dumps(plait.load(path).predict([QUERY])[0])) for path in (first, second)]
    with server(first) as (process, client), ThreadPoolExecutor(1) as pool:

        def answer():
            return client.post("/predict", json={"text": QUERY}).json()

        def answers_until(words):
            logged = pool.submit(next, (line for line in process.stderr if words in line))
            while not logged.done():
                yield answer()
                time.sleep(0.02)

        assert answer() == answers[0]
        first.write_bytes(first.read_bytes()[:500])
        assert all(during == answers[0] for during in answers_until("goes on serving"))
        second.replace(first)
        assert all(during in answers for during in answers_until("now serving"))
        assert answer() == answers[1]

        body = json.dumps({"text": QUERY}).encode()
        head = "POST /predict?zebra HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address) as dropped:
            dropped.sendall(f"{head}Content-Length: 99\r\n\r\nzebra".encode())
        with socket.create_connection(address) as slow:
            slow.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
            assert b"100" in slow.recv(100)
            process.terminate()
            time.sleep(0.3)
            slow.sendall(body)
            assert json.loads(slow.makefile("rb").read().partition(b"\r\n\r\n")[2]) == answers[1]
        assert process.communicate(timeout=60) == ("", "")


def test_workers_share_the_port_the_token_and_the_metrics(tmp_path):
    with server(saved_model("intent-3", tmp_path), "--workers", 2, "--token", "sesame") as (_, client):
        assert client.post("/predict", json={"text": QUERY}).status_code == 401
        client.headers.update({"authorization": "Bearer sesame", "connection": "close"})
        assert {client.post("/predict", json={"text": QUERY}).status_code for _ in range(20)} == {200}
        assert 'route="/predict",status="200"} 20.0' in client.get("/metrics").text


def test_what_is_refused_before_it_listens(command, tmp_path):
    model = saved_model("intent-3", tmp_path)
    assert "--no-token" in command("serve", model, "--host", "0.0.0.0", "--port", 0, fails=True)
    assert "empty" in command("serve", model, "--token", " ", fails=True)
    assert "same name" in command("serve", model, model, "--port", 0, fails=True)
    assert "mixture" in command("serve", saved_model("mixture-2", tmp_path), "--port", 0, fails=True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in command("serve", model, "--port", taken.getsockname()[1], fails=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs chromium on the PATH")
def test_the_page_on_a_phone_and_on_a_desk(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    models = [saved_model(name, tmp_path) for name in ("intent-3", "pipeline-2")]
    markup = f"{QUERY} <img src=x onerror=\"document.title='run'\"> {'w' * 80}"
    with server(*models) as (_, client), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width in (360, 1200):
            page, requested = browser.new_page(viewport={"width": width, "height": 700}), []
            page.on("request", lambda request, requested=requested: requested.append(request.url))
            page.goto(str(client.base_url))
            page.fill("#text", markup)
            expect(page.locator("#answer")).to_contain_text("onerror", timeout=60_000)
            assert page.locator("#answer mark").count() and page.locator("#answer meter").count() > 1
            for _ in models:
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert (page.locator("#answer img").count(), page.title()) == (0, "plait")
                page.select_option("#model", index=1)
                expect(page.locator("#answer svg").first).to_be_visible(timeout=60_000)
            assert all(url.startswith((str(client.base_url), "data:")) for url in requested)
