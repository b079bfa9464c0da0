"""Reads an exchange that the event loop may still be adding to, as a recording."""

from msgspec.structs import replace

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Exchange, Tap
from tapdeck.records import Recording
from tapdeck.store.ingest import OpenCall
from tapdeck.wire.codecs.encoding import Decoder, Undecodable, codings
from tapdeck.wire.http import Response, header
from tapdeck.wire.redaction import InFlight, Patterns, Redactor


class TapReader:
    """A tap's chunks, decompressed, each of them once."""

    def __init__(self, tap: Tap, clock: float, limit: int) -> None:
        self._tap, self._clock = tap, clock
        encoding = header(tap.headers, "content-encoding")
        self._decoder = Decoder(encoding, limit) if encoding and codings(encoding) else None
        self._chunks = [] if self._decoder else tap.chunks
        self.trouble: str | None = None

    def whole(self) -> Response:
        self._catch_up()
        # An error body that cannot be read cannot be checked for an echoed key.
        withheld = self.trouble and self._tap.status >= 400
        return self._response([] if withheld else self._chunks)

    def since(self, count: int, in_flight: InFlight | None) -> Response:
        """Return the chunks after the first `count` that are safe to store, redacted."""
        self._catch_up()
        if in_flight is None or self.trouble or self._tap.status >= 400:
            return self._response([])
        in_flight.update(self._chunks)
        return self._response(in_flight.chunks[count:])

    def _catch_up(self) -> None:
        if self._decoder is None:
            return
        try:
            for at, data in self._tap.chunks[len(self._chunks) :]:
                self._chunks.append((at, self._decoder.feed(data)))
        except (Undecodable, TooLarge) as error:
            self._decoder, self._chunks, self.trouble = None, self._tap.chunks, str(error)

    def _response(self, chunks: list[tuple[float, bytes]]) -> Response:
        tap, clock = self._tap, self._clock
        return Response(
            tap.status,
            tap.reason,
            tap.headers,
            b"".join([data for _, data in chunks]),
            int((tap.headers_at - clock) * 1e6),
            tuple([(int((at - clock) * 1e6), len(data)) for at, data in chunks]),
            self.trouble is not None,
        )


class Observer:
    def __init__(self, exchange: Exchange, redact: Patterns, limit: int) -> None:
        self.exchange, self._redact, self._limit = exchange, redact, limit
        self._sent: TapReader | None = None

    @property
    def redactor(self) -> Redactor:
        return Redactor.of(self.exchange.request, self._redact)

    def start(self) -> Recording:
        exchange = self.exchange
        return Recording(
            exchange.started_at,
            exchange.source,
            exchange.request,
            None,
            None,
            replays_mock=exchange.replays_mock,
        )

    def since(self, chunks: int, call: OpenCall) -> Recording:
        """Return the call in flight with its body redacted, less the chunks that are stored."""
        sent = self._reader()
        return replace(
            self.start(),
            response=sent.since(chunks, call.in_flight) if sent else None,
            injections=tuple(self.exchange.injections),
        )

    def end(self) -> Recording:
        exchange, sent = self.exchange, self._reader()
        original = exchange.original and TapReader(exchange.original, exchange.clock, self._limit)
        response = sent.whole() if sent else None
        return Recording(
            exchange.started_at,
            exchange.source,
            exchange.request,
            response,
            exchange.ending,
            int((exchange.ended_at - exchange.clock) * 1e6),
            exchange.error or (sent.trouble if sent else None),
            tuple(exchange.injections),
            original.whole() if original else None,
            replays_mock=exchange.replays_mock,
            recorded_cost_usd=exchange.recorded_cost_usd,
            forwarded=exchange.forwarded.body if exchange.forwarded else None,
        )

    def _reader(self) -> TapReader | None:
        if self._sent is None and self.exchange.sent is not None:
            self._sent = TapReader(self.exchange.sent, self.exchange.clock, self._limit)
        return self._sent
