"""Checks one SDK against one server. Usage: scenario.py NAME DIRECTORY SERVER PASSWORD COMMAND...

An empty PASSWORD means that auth is off. Plain HTTP is the witness: it reads what the SDK wrote, and
writes what the SDK must read, so neither a cache nor a fault that cancels itself can pass a check.

An adapter gets SERVER, USERNAME and PASSWORD in its environment, and ends when its input closes.
It reads lines of `VERB DATA_ID CONTENT MD5` and answers each with `ok CONTENT` or `error TEXT`.
Its listener writes `changed CONTENT`. CONTENT and TEXT are UTF-8 in hex; an absent config is empty.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from queue import Empty, Queue
from threading import Thread
from urllib.parse import urlencode

NAME, DIRECTORY, SERVER, PASSWORD, *COMMAND = sys.argv[1:]
ADMIN = "nacos"
ABSENT = ""
DONE = ("ok", "")
# Text that a wrong charset, escape, form encoding or trim would change.
TEXT = ' naïve: 配置 🌩\r\n"a+b=c&d" 100% \\u0041\t\n\r\n'

# For what proves nothing by its speed, such as the start of a JVM on a busy machine.
PATIENCE_S = 40
# The fastest resync, Python's, comes every 5 s, so it cannot bring several changes in a row this soon.
PUSH_S = 2.5
PUSHES = 3

HAS_CAS = NAME not in ("java-1.4.8", "node")
CALLS_NEW_LISTENERS = NAME != "rust"
HEARS_DELETES = NAME != "rust"
OBEYS_RESETS = NAME in ("java-2.4.3", "java-3.2.1", "go")
REPORTS_METRICS = NAME in ("java-2.4.3", "java-3.2.1")


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"FAILED {what}: expected {expected!r}, got {actual!r}")
    print("passed", what, flush=True)


def expect_refusal(what: str, reply: tuple[str, str]) -> None:
    expect(f"{what} is refused ({reply[1]})", reply[0], "error")


def md5(content: str) -> str:
    return hashlib.md5(content.encode()).hexdigest()


class Config:
    """One key, as plain HTTP sees it."""

    def __init__(self, suffix: str, content: str = ABSENT) -> None:
        self.id = f"{NAME}.{suffix}"
        if content:
            self.write(content)

    def read(self) -> str:
        return self._request("GET")

    def write(self, content: str) -> None:
        self._request("POST", content=content)

    def delete(self) -> None:
        self._request("DELETE")

    def await_listener(self) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not json.loads(self._request("GET", "/listener"))["lisentersGroupkeyStatus"]:
            if time.monotonic() > deadline:
                sys.exit(f"FAILED: nobody listens to {self.id}")
            time.sleep(0.05)
        # SDKs listen again after each change, which would find the next one without a push.
        time.sleep(0.3)

    def _request(self, method: str, path: str = "", **fields: str) -> str:
        fields |= {"dataId": self.id, "group": "DEFAULT_GROUP"}
        return request(method, f"/v1/cs/configs{path}", **fields)


def request(method: str, path: str, **fields: str) -> str:
    if PASSWORD:
        fields |= {"username": ADMIN, "password": PASSWORD}
    connection = HTTPConnection(SERVER, timeout=PATIENCE_S)
    connection.request(method, f"/nacos{path}?{urlencode(fields)}")
    reply = connection.getresponse()
    body = reply.read().decode()
    if (method, path, reply.status) == ("GET", "/v1/cs/configs", 404):
        return ABSENT
    if reply.status != 200:
        sys.exit(f"FAILED {method} of {path} by HTTP: {reply.status} {body}")
    return body


class Sdk:
    """A running adapter."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._replies: Queue[tuple[str, str]] = Queue()
        self._changes: Queue[tuple[str, str]] = Queue()
        Thread(target=self._sort_output, daemon=True).start()

    def call(self, verb: str, config: Config, content: str = "", md5: str = "") -> tuple[str, str]:
        print(verb, config.id, content.encode().hex(), md5, file=self._process.stdin, flush=True)
        return self._next(self._replies, PATIENCE_S)

    def change(self, within_s: float) -> tuple[str, str]:
        return self._next(self._changes, within_s)

    def _sort_output(self) -> None:
        for line in self._process.stdout or ():
            kind, _, digits = line.strip().partition(" ")
            if kind in ("ok", "error", "changed"):
                queue = self._changes if kind == "changed" else self._replies
                queue.put((kind, bytes.fromhex(digits).decode()))
            else:
                print(line, end="", flush=True)
        for queue in (self._replies, self._changes):
            queue.put(("exit", str(self._process.wait())))

    @staticmethod
    def _next(queue: Queue[tuple[str, str]], within_s: float) -> tuple[str, str]:
        try:
            return queue.get(timeout=within_s)
        except Empty:
            return "silence", f"for {within_s} s"


@contextmanager
def start(password: str = PASSWORD) -> Iterator[Sdk]:
    # A home of its own, or it could answer from another adapter's snapshots.
    home = tempfile.mkdtemp(prefix="home-", dir=DIRECTORY)
    # Nothing else is inherited: SDKs take proxies, addresses and cloud credentials from the environment.
    env = {"PATH": os.environ["PATH"], "HOME": home, "SERVER": SERVER}
    # Before Java 18, Spring Cloud Alibaba turns what the locale cannot hold into question marks.
    env |= {"LC_ALL": "C.UTF-8"}
    env |= {"USERNAME": ADMIN if password else "", "PASSWORD": password}
    pipe = subprocess.PIPE
    with subprocess.Popen(COMMAND, cwd=home, env=env, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield Sdk(process)
        finally:
            process.kill()


def check_get(sdk: Sdk) -> None:
    config = Config("get")
    expect("get of an absent config", sdk.call("get", config), ("ok", ABSENT))
    config.write(TEXT)
    expect("get", sdk.call("get", config), ("ok", TEXT))


def check_publish(sdk: Sdk) -> None:
    config = Config("publish")
    for content in ("first", TEXT):
        expect("publish", sdk.call("publish", config, content), DONE)
        expect("content after a publish", config.read(), content)


def check_cas(sdk: Sdk) -> None:
    config = Config("cas", TEXT)
    expect("CAS", sdk.call("cas", config, "won", md5(TEXT)), DONE)
    expect("content after a CAS", config.read(), "won")
    expect_refusal("CAS with an old md5", sdk.call("cas", config, "lost", md5(TEXT)))
    expect("content after a refused CAS", config.read(), "won")


def check_delete(sdk: Sdk) -> None:
    config = Config("delete", TEXT)
    # Leaves a snapshot, which the last get would fall back on if it took the answer for a failure.
    expect("get before a delete", sdk.call("get", config), ("ok", TEXT))
    expect("delete", sdk.call("delete", config), DONE)
    expect("content after a delete", config.read(), ABSENT)
    expect("get after a delete", sdk.call("get", config), ("ok", ABSENT))


def check_listen(sdk: Sdk) -> None:
    config = Config("listen", "initial")
    expect("listen", sdk.call("listen", config), DONE)
    if CALLS_NEW_LISTENERS:
        expect("the listener's first call", sdk.change(PATIENCE_S), ("changed", "initial"))
    for turn in range(PUSHES):
        config.await_listener()
        config.write(f"{turn}{TEXT}")
        expect("a change reaches the listener", sdk.change(PUSH_S), ("changed", f"{turn}{TEXT}"))
    if HEARS_DELETES:
        config.await_listener()
        config.delete()
        expect("a delete reaches the listener", sdk.change(PUSH_S), ("changed", ABSENT))


def check_operators_calls(sdk: Sdk) -> None:
    """It goes on with the listener of `check_listen`."""
    config = Config("listen", "held")
    expect("a new config reaches the listener", sdk.change(PUSH_S), ("changed", "held"))
    before = json.loads(request("GET", "/v2/core/loader/current"))
    if REPORTS_METRICS:
        ip = next(iter(before.values()))["metaInfo"]["clientIp"]
        metrics = request("GET", "/v1/cs/metrics/current", ip=ip, dataId=config.id, group="DEFAULT_GROUP")
        expect("the client reports what it holds", f"held:{md5('held')}" in metrics, True)
    # Without an address, Go only checks the health of its server, and stays.
    request("GET", "/v2/core/loader/reloadCurrent", count="0", redirectAddress=SERVER)
    deadline = time.monotonic() + PATIENCE_S
    while (now := json.loads(request("GET", "/v2/core/loader/current"))).keys() <= before.keys():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: no new connection after a reset, only {list(now)}")
        time.sleep(0.05)
    config.write("moved")
    # Go listens again on its 5 s tick.
    expect("a change after a reset", sdk.change(5 + PUSH_S), ("changed", "moved"))


def check_wrong_password(sdk: Sdk) -> None:
    config = Config("guarded", "secret")
    expect_refusal("get with a wrong password", sdk.call("get", config))
    expect_refusal("publish with a wrong password", sdk.call("publish", config, "forged"))
    expect("content after a refused publish", config.read(), "secret")


def check_sdk() -> None:
    with start() as sdk:
        check_get(sdk)
        check_publish(sdk)
        if HAS_CAS:
            check_cas(sdk)
        check_delete(sdk)
        check_listen(sdk)
        if OBEYS_RESETS:
            check_operators_calls(sdk)
    if PASSWORD:
        with start("wrong") as sdk:
            check_wrong_password(sdk)


def check_spring() -> None:
    config = Config("yaml", "greeting: 你好")
    with start() as application:
        expect("the property at the start", application.change(PATIENCE_S), ("changed", "你好"))
        config.await_listener()
        config.write("greeting: héllo 🌩")
        # A refresh rebuilds the environment, which takes a while; the next resync is 3 minutes away.
        expect("the property after a publish", application.change(15), ("changed", "héllo 🌩"))
    if PASSWORD:
        with start("wrong") as application:
            expect("the start with a wrong password", application.change(PATIENCE_S), ("exit", "1"))


if NAME == "spring":
    check_spring()
else:
    check_sdk()
