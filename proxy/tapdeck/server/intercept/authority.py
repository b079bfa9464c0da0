"""The user's own certificate authority, and bundles that trust it beside the ordinary roots."""

import hashlib
import os
import ssl
from pathlib import Path

import platformdirs
from filelock import FileLock

from tapdeck.errors import TapdeckError
from tapdeck.extras import require
from tapdeck.files import read_bytes, replacing


def folder() -> Path:
    named = os.environ.get("TAPDECK_CA_DIR")
    return Path(named).resolve() if named else platformdirs.user_data_path("tapdeck") / "ca"


def certificate() -> Path:
    """Return the path of the CA's certificate. The CA is made on first use, and never installed."""
    require("mitm")
    path = folder() / "mitmproxy-ca-cert.pem"
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder() / "lock", mode=0o600):
            if not (path.exists() and path.with_name("mitmproxy-ca.pem").exists()):
                from mitmproxy.certs import CertStore

                CertStore.create_store(folder(), "mitmproxy", 2048, "tapdeck", "tapdeck local CA")
    except OSError as error:
        raise TapdeckError(f"cannot make a CA in {folder()}: {error.strerror}") from None
    return path


def bundle(roots: str | None, *added: str) -> Path:
    """Return a file of the certificates in `roots` or the usual ones, the `added` and the CA's."""
    import certifi

    ordinary = filter(None, (ssl.get_default_verify_paths().cafile, certifi.where()))
    files = [roots] if roots and Path(roots).is_file() else ordinary
    readable = (file for file in added if Path(file).is_file())
    content = b"\n".join(read_bytes(Path(file)) for file in (*files, *readable, certificate()))
    path = folder() / f"bundle-{hashlib.sha256(content).hexdigest()[:12]}.pem"
    if not path.exists():
        with replacing(path) as file:
            file.write(content)
    return path
