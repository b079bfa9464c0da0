import gzip

import pytest

from tapdeck.errors import TooLarge
from tapdeck.wire.codecs.encoding import Decoder, Encoder, Undecodable, codings, zstd

CODINGS = ["gzip", "deflate", "br", "zstd"]
EVENTS = [b"data: one\n\n", "data: 北🙂\n\n".encode(), b"data: [DONE]\n\n"]


def test_a_header_is_read_whatever_its_case_and_spacing():
    assert codings(" GZip , identity,br ") == ["gzip", "br"]
    assert codings(None) == []


@pytest.mark.parametrize("coding", [None, *CODINGS, "gzip, br"])
def test_each_chunk_can_be_decoded_the_moment_it_arrives(coding):
    encoder, decoder = Encoder(coding), Decoder(coding)
    assert [decoder.feed(encoder.feed(event)) for event in EVENTS] == EVENTS
    assert decoder.feed(encoder.feed(b"", last=True)) == b""


@pytest.mark.parametrize("coding", CODINGS)
def test_a_body_can_be_decoded_a_byte_at_a_time(coding):
    packed, decoder = Encoder(coding).feed(b"".join(EVENTS), last=True), Decoder(coding)
    assert b"".join(decoder.feed(bytes([byte])) for byte in packed) == b"".join(EVENTS)


@pytest.mark.parametrize(("coding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_members_that_follow_one_another_are_all_read(coding, compress):
    assert Decoder(coding).feed(b"".join(map(compress, EVENTS))) == b"".join(EVENTS)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_body_may_reach_the_limit_but_not_pass_it(coding):
    size = 9_000_000
    packed = Encoder(coding).feed(bytes(size), last=True)
    assert len(Decoder(coding, limit=size).feed(packed)) == size
    with pytest.raises(TooLarge):
        Decoder(coding, limit=size - 1).feed(packed)


@pytest.mark.parametrize("coding", [*CODINGS, "morse"])
def test_bytes_that_are_not_in_the_encoding_are_refused(coding):
    with pytest.raises(Undecodable, match=coding):
        Decoder(coding).feed(b"\xff" * 40)
