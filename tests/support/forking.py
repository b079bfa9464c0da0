"""Runs a script that imports openai without paying a second for the import each time.

`python forking.py SOCKET` imports the SDK and listens. `python -S forking.py SOCKET SCRIPT...` is a
command that has the script run in a fork of that server, with its own streams and environment.
"""

import marshal
import os
import socket
import sys


def ask(path, argv):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as server:
        server.connect(path)
        socket.send_fds(server, [b"!"], [0, 1, 2])
        server.sendall(marshal.dumps((argv, dict(os.environ))))
        return server.recv(1)[0]


def serve(path):
    import gc
    import signal
    import ssl
    import threading

    import openai
    from openai.types.chat import ChatCompletionChunk

    # Plain HTTP is all that is spoken, and reading the system's certificates is most of a start.
    ssl.SSLContext.load_verify_locations = ssl.SSLContext.load_default_certs = lambda *_, **__: None
    openai.OpenAI(api_key="x", base_url="http://127.0.0.1").chat.completions  # noqa: B018
    delta = {"tool_calls": [{"index": 0, "function": {}}]}
    ChatCompletionChunk.construct(choices=[{"delta": delta}])
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while True:
            with listener.accept()[0] as client:
                if not os.fork():
                    argv = become(client)
                    # The drill kills only the client, and the script must go with it.
                    threading.Thread(target=lambda: (client.recv(1), os._exit(1))).start()
                    client.send(bytes([_run(argv)]))
                    os._exit(0)


def become(client):
    """Take over the client's streams and environment, and return its arguments."""
    for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    argv, variables = marshal.load(client.makefile("rb"))
    os.environ.clear()
    os.environ.update(variables)
    return argv


def _run(argv):
    import runpy
    import traceback

    sys.argv, sys.path[0] = argv, os.path.dirname(argv[0])  # noqa: PTH120
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except (Exception, SystemExit):  # noqa: BLE001  (as the interpreter would)
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    sys.exit(ask(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1]))
