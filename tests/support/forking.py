"""Has a command run in a fork of a server that has already done the command's imports.

`python -IS forking.py SOCKET ARGUMENT...` is the client, which stands for the command. It hands its
streams, folder and environment to the server, passes on the signals that ask a program to end, and
exits with the fork's status.

`python forking.py SOCKET` is a server for scripts that import openai. `preloaded.py` and
`workers.py` have the other servers.
"""

import marshal
import os
import signal
import socket
import sys


def client(address):
    """The command to which the arguments for the server are added."""
    return [sys.executable, "-IS", __file__, address]


def ask(path, argv):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as server:
        server.connect(path)
        socket.send_fds(server, [b"!"], [0, 1, 2])
        server.sendall(marshal.dumps((argv, os.getcwd(), dict(os.environ))))  # noqa: PTH109
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: server.send(bytes([number])))
        try:
            return server.recv(1)[0]
        except (IndexError, ConnectionError):  # the fork ended without a word
            return 1


def fork_for_each_client(path):
    """Listen for ever. In each fork, return the connection of its client."""
    import gc
    from contextlib import suppress

    def reap(*_):  # rather than ignore the signal, which hides the forks' CPU time from `time`
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass

    gc.freeze()
    signal.signal(signal.SIGCHLD, reap)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while True:
            connection = listener.accept()[0]
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()


def serve(path):
    import ssl
    import threading

    import openai
    from openai.types.chat import ChatCompletionChunk

    # Plain HTTP is all that is spoken, and reading the system's certificates is most of a start.
    ssl.SSLContext.load_verify_locations = ssl.SSLContext.load_default_certs = lambda *_, **__: None
    openai.OpenAI(api_key="x", base_url="http://127.0.0.1").chat.completions  # noqa: B018
    delta = {"tool_calls": [{"index": 0, "function": {}}]}
    ChatCompletionChunk.construct(choices=[{"delta": delta}])
    client = fork_for_each_client(path)
    argv = become(client)
    # The drill ends only the client, and the script must go with it.
    threading.Thread(target=lambda: (client.recv(1), os._exit(1))).start()
    client.send(bytes([_run(argv)]))
    os._exit(0)


def become(client):
    """Take over the client's streams, folder and environment, and return its arguments."""
    for number, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    argv, folder, variables = marshal.load(client.makefile("rb"))
    os.chdir(folder)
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
