"""`plait serve` under load from wrk, which must be on the PATH; and a long run with faults and swaps of the model."""

import harness  # isort: skip
import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import table

import plait
from plait.data.files import read_lines

CLIENTS, REQUESTS, SWAPS = 16, 100_000, 10
# The same server, whose one change is that it does not call the model.
EMPTY = """
import plait.cli, plait.serve.app, plait.serve.service
async def annotate(self, served, inputs, size):
    return inputs
plait.serve.service.Service.annotate, plait.serve.app.record_of = annotate, dict
plait.cli.main()
"""


@contextmanager
def server(model, *program):
    command = [sys.executable, *(program or ("-m", "plait")), "serve", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, int(next(line for line in process.stderr if "serving on" in line).rpartition(":")[2])
        finally:
            process.terminate()


def requests_a_second(port, queries, scratch):
    bodies = ", ".join(f"[==[{json.dumps({'text': query})}]==]" for query in queries)
    (scratch / "load.lua").write_text(
        f"local bodies, n = {{{bodies}}}, 0\n"
        'local headers = {["Content-Type"] = "application/json"}\n'
        'function request() n = n % #bodies + 1; return wrk.format("POST", nil, headers, bodies[n]) end\n'
    )
    command = ["wrk", "-t1", f"-c{CLIENTS}", "-d5s", "-s", scratch / "load.lua", f"http://127.0.0.1:{port}/predict"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output
    return float(re.search(r"Requests/sec:\s*([\d.]+)", output)[1])


def wrong_answers(port, queries, answers, count):
    """One request in 50 is not JSON, and one in 200 is followed by a connection that drops."""
    connection, wrong = http.client.HTTPConnection("127.0.0.1", port), 0
    for number in range(count):
        query, is_bad = number % len(queries), number % 50 == 49
        body = "{" if is_bad else json.dumps({"text": queries[query]})
        connection.request("POST", "/predict", body.encode(), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        answer = json.load(reply)
        if not (reply.status == 422 if is_bad else any(answer == of_model[query] for of_model in answers)):
            wrong += 1
        if number % 200 == 0:
            with socket.create_connection(("127.0.0.1", port)) as dropped:
                head = "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                dropped.sendall(f"{head}Content-Length: {len(body) + number % 400}\r\n\r\n{body}".encode())
    return wrong


def megabytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


def load(data, scratch):
    queries, answers = [line.strip() for line in read_lines(data / "snips/test/seq.in.gz")], []
    for number, part in enumerate(("train", "dev")):
        plait.tasks.IntentModel().fit(data / "snips" / part).save(scratch / f"{number}.plait")
        answers.append(json.loads(json.dumps(plait.load(scratch / f"{number}.plait").predict(queries))))
    model = shutil.copy(scratch / "0.plait", scratch / "served.plait")
    with server(model, "-c", EMPTY) as (_, port):
        empty = requests_a_second(port, queries, scratch)
    with server(model) as (process, port), ThreadPoolExecutor(CLIENTS) as clients:
        full, wrong, memory = requests_a_second(port, queries, scratch), 0, []
        for swap in range(1, SWAPS + 1):
            arguments = port, queries, answers, REQUESTS // SWAPS // CLIENTS
            running = [clients.submit(wrong_answers, *arguments) for _ in range(CLIENTS)]
            shutil.copy(scratch / f"{swap % 2}.plait", scratch / "new").replace(model)
            assert "now serving" in next(process.stderr)
            wrong += sum(client.result() for client in running)
            memory.append(megabytes(process))
    header = ["", "Requests a second", "With an empty handler", "Share (%)", "Wrong answers", "Memory (MB)"]
    row = [f"{full:,.0f}", f"{empty:,.0f}", round(100 * full / empty), wrong, ", ".join(map(str, memory[1::2]))]
    table("The server", header, [["Snips", *row]], "1 worker")


if __name__ == "__main__":
    harness.main(load)
