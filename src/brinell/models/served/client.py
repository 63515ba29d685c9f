"""The one client of a service: it keeps to the budget, the rate and the concurrency, and retries what fails."""

import asyncio
import logging
import math
import ssl
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import httpx2

from brinell.config.served import TOKEN_VARIABLE, ServedOptions
from brinell.errors import InputError, first_line
from brinell.models.served.address import Address
from brinell.models.served.faults import Ambiguous, Garbled, ServiceError
from brinell.models.served.ledger import Ledger
from brinell.models.served.pacing import HEAD_START, Pacer, back_off, retry_after

log = logging.getLogger(__name__)

_THREAD = "brinell-served"
_LONGEST_HOLD = 600
# Until a service has answered once, a wrong URL is likelier than a passing fault.
_FIRST_RETRIES = 5
_NOT_IMPLEMENTED = 501

# These libraries log whole URLs and the service's headers, and either may hold the credential.
for _name in ("httpx2", "httpcore2.connection", "httpcore2.http11", "httpcore2.proxy", "httpcore2.socks"):
    logging.getLogger(_name).addFilter(lambda _: threading.current_thread().name != _THREAD)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Question:
    url: httpx2.URL = field(repr=False)
    read: Callable[[Reply], Any]
    """Raises Garbled where the request should be repeated."""
    images: int = 0
    body: Callable[[], dict[str, Any]] | None = None
    """Makes the arguments of a POST. Without it, the question is a GET, and a refusal answers it with None."""
    advice: str = ""
    """What to check if the service turns the request down."""


class _Failed(Exception):
    """One attempt failed. The message follows the service's name, and is safe to show."""

    def __init__(self, message: str, *, final: bool = False) -> None:
        super().__init__(message)
        self.final = final


class Client:
    """Its event loop has a thread of its own, so that it also works where the caller has a loop."""

    def __init__(self, address: Address, options: ServedOptions, ledger: Ledger) -> None:
        self._address, self._options, self._ledger = address, options, ledger
        self._pacer, self._slots = Pacer(options.rate_limit), asyncio.Semaphore(options.concurrency)
        # Twice as many as may send, so that the next request is ready when a reply comes.
        self._ready = 2 * options.concurrency
        self._encoding = Pacer(math.inf)
        self._failure: Exception | None = None
        self.settled = False
        """Whether the service has been seen to work."""
        self.latency = 0.0
        """The seconds that the last reply took."""
        self._http, self._loop = _http_client(address, options), asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(self._loop, self._http), name=_THREAD, daemon=True).start()
        weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop).atexit = False

    def ask(self, questions: Sequence[Question]) -> list[Any]:
        (answers,) = self.ask_each([questions])
        return answers

    def ask_each(self, calls: Iterable[Sequence[Question]]) -> Generator[list[Any], None, None]:
        """Each call's answers, in order. Later calls are drawn and sent meanwhile, so that no slot waits for them."""
        begun = deque[tuple[Future[list[Any]], int]]()

        def oldest() -> list[Any]:
            answers = begun[0][0].result()
            # A failure is final, so that no caller can swallow it and go on to a score.
            if self._failure:
                raise self._failure
            begun.popleft()
            return answers

        try:
            for questions in calls:
                begun.append((asyncio.run_coroutine_threadsafe(self._ask_all(questions), self._loop), len(questions)))
                while begun and (begun[0][0].done() or sum(size for _, size in begun) - begun[0][1] >= self._ready):
                    yield oldest()
            while begun:
                yield oldest()
        finally:
            for future, _ in begun:
                future.cancel()

    async def _ask_all(self, questions: Sequence[Question]) -> list[Any]:
        answers: list[Any] = [None] * len(questions)
        waiting = enumerate(questions)

        async def work() -> None:
            for index, question in waiting:
                if self._pacer.halted:
                    return
                try:
                    answers[index] = await self._ask(question)
                except Exception as error:
                    # The errors that led to it may hold the credential.
                    error.__context__ = None
                    self._failure = self._failure or error
                    # Requests that are under way are paid for, so they are left to finish.
                    self._pacer.halt()

        await asyncio.gather(*(work() for _ in range(min(self._ready, len(questions)))))
        return answers

    async def _ask(self, question: Question) -> Any:
        arguments = await self._encode(question.body) if question.body else {}
        retries, failures = self._options.retries if self.settled else min(self._options.retries, _FIRST_RETRIES), 0
        while True:
            try:
                async with self._slots:
                    await self._pacer.turn()
                    if self._pacer.halted:
                        return None
                    reply = await self._exchange(question, arguments, retry=failures > 0)
                if self._slots.locked():
                    # The request that took the slot leaves first.
                    await asyncio.sleep(HEAD_START)
                return self._understand(question, reply)
            except _Failed as failed:
                failures += 1
                if failed.final or failures > retries:
                    tries = f"After {failures} tries, the" if failures > 1 else "The"
                    raise ServiceError(f"{tries} service at {self._address.shown} {failed}") from None
                log.info("The service %s. It is asked again.", str(failed))
            await self._pacer.sleep(back_off(failures))

    async def _encode(self, body: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """With a gap after each, or a call's first requests would hold up those that are under way."""
        await self._encoding.turn()
        arguments = body()
        self._encoding.hold(HEAD_START)
        return arguments

    async def _exchange(self, question: Question, arguments: dict[str, Any], *, retry: bool) -> Reply:
        if question.images:
            self._ledger.charge(question.images, retry=retry)
        method, started = "POST" if question.body else "GET", time.monotonic()
        try:
            # httpx's own time-outs are per read, which a service that drips bytes never meets.
            async with (
                asyncio.timeout(self._options.timeout),
                self._http.stream(method, question.url, **arguments) as r,
            ):
                self._heed(r)
                reply = Reply(r.status_code, r.headers, await self._body(r))
        except TimeoutError:
            raise _Failed(f"gave no whole reply within {self._options.timeout:g} s (see --timeout)") from None
        except httpx2.ConnectError as error:
            if question.images:
                self._ledger.refund(question.images, retry=retry)
            reason = self._address.quote(str(error))
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                advice = "name its certificate authority with --ca-file"
                raise _Failed(f"has a certificate that is not trusted ({reason}): {advice}", final=True) from None
            raise _Failed(f"cannot be reached ({reason}): check the URL, and that the service is running") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise _Failed(f"broke off its reply ({self._address.quote(str(error)) or type(error).__name__})") from None
        self.latency = time.monotonic() - started
        return reply

    def _heed(self, response: httpx2.Response) -> None:
        wait = retry_after(response.headers) if response.is_error else 0
        if wait > _LONGEST_HOLD:
            raise _Failed(f"asks for a pause of {wait / 60:,.0f} minutes: wait that long", final=True)
        self._pacer.hold(wait)

    async def _body(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        # The pieces come decompressed, a megabyte at most at a time.
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > self._options.reply_limit * 1e6:
                raise _Failed(f"sent a reply of over {self._options.reply_limit} MB (see --reply-limit)")
        return bytes(body)

    def _understand(self, question: Question, reply: Reply) -> Any:
        if not httpx2.codes.is_success(reply.status):
            passing = reply.status in (408, 429) or (reply.status >= 500 and reply.status != _NOT_IMPLEMENTED)
            if not passing and not question.body:
                return None
            raise _Failed(self._refusal(question, reply), final=not passing)
        try:
            return question.read(reply)
        except Garbled as garbled:
            if isinstance(garbled, Ambiguous) and not self.settled:
                raise InputError(f"The reply of {self._address.shown} {self.explain(garbled)}.") from None
            raise _Failed(f"sent a reply that {self.explain(garbled)}") from None

    def explain(self, garbled: Garbled) -> str:
        return str(garbled).replace("{}", self._address.quote(garbled.quote))

    def _refusal(self, question: Question, reply: Reply) -> str:
        status = f"answered HTTP {reply.status} {httpx2.codes.get_reason_phrase(reply.status)}".strip()
        if reply.status in (401, 403, 407):
            return f"{status}: check the credential in {TOKEN_VARIABLE} or --token-env, and --token-header"
        if httpx2.codes.is_redirect(reply.status):
            elsewhere = self._address.quote(reply.headers.get("location", "").partition("?")[0].rpartition("@")[2])
            return f"{status} ({elsewhere}), and no redirect is followed: give the URL that answers"
        said = f" ({words})" if (words := self._address.quote(reply.body.decode(errors="replace"))) else ""
        advice = {413: "lower --batch-size", 429: "lower --rate-limit or --concurrency"}.get(reply.status)
        advice = advice or ("" if self.settled else question.advice)
        return f"{status}{said}: {advice}" if advice else f"{status}{said}"


def _http_client(address: Address, options: ServedOptions) -> httpx2.AsyncClient:
    try:
        trust = ssl.create_default_context(cafile=options.ca_file) if options.ca_file else httpx2.create_ssl_context()
    except OSError as error:
        raise InputError(f"Cannot read the certificates ({first_line(error)}): give --ca-file a PEM file.") from None
    try:
        return httpx2.AsyncClient(
            headers={"User-Agent": f"brinell/{metadata.version('brinell')}", **address.headers},
            verify=trust,
            trust_env=options.env_proxy,
            follow_redirects=False,
            timeout=None,  # Each exchange has its own deadline.
            limits=httpx2.Limits(max_connections=options.concurrency, max_keepalive_connections=options.concurrency),
        )
    except (ValueError, ImportError, httpx2.InvalidURL):
        raise InputError("The environment's proxy cannot be used: name an http:// one, or drop --env-proxy.") from None


def _serve(loop: asyncio.AbstractEventLoop, http: httpx2.AsyncClient) -> None:
    """Until the client is garbage."""
    loop.run_forever()
    loop.run_until_complete(http.aclose())
    loop.close()
