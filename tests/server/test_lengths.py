PADDED = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: " + b"0" * 5000 + b"2\r\n\r\nok"


async def test_a_length_with_thousands_of_leading_zeros_is_read(proxy, upstream):
    service = await upstream()
    peer = await (await proxy(service)).connect(PADDED)
    assert (await peer.head()).status == 200
    assert service.requests[0].body == b"ok"
