"""HTTPS_PROXY mode, for clients whose base URL cannot be changed.

mitmproxy, the "front end", runs in a process of its own and terminates TLS. It hands each request
to the relay on an internal port, with a header that holds a secret and the request's origin. No
other request can choose its own destination.
"""
