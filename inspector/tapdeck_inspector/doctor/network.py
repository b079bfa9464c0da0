"""Checks tapdeck's own side of the network: its port, its upstreams, the user's proxy and the CA."""

import os
import ssl
import time
from urllib.parse import urlsplit

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options.upstream import address
from tapdeck.server import sockets
from tapdeck.server.environment import upstreams_in
from tapdeck.server.intercept import authority
from tapdeck.sources.outbound import LOOPBACK, Outbound
from tapdeck.text import plural
from tapdeck.wire.providers import OLLAMA
from tapdeck_inspector.doctor.overrides import BASE_URL_VARIABLES
from tapdeck_inspector.doctor.plan import Plan, origin
from tapdeck_inspector.doctor.report import Report


def check_ports(plan: Plan, report: Report) -> None:
    options = plan.options
    for flag, port in (("--port", options.port), ("--intercept-port", options.intercept_port)):
        try:
            if port and options.host in LOOPBACK:  # another name would have to be looked up
                sockets.listen(options.host, port, flag).close()
        except TapdeckError as error:
            cause = str(error).partition(". ")[0]
            fix = f"Stop the program that has it, or choose another with {flag}."
            report.add("port", f"tapdeck cannot start: {cause}.", fix, certain=True)


def check_upstreams(plan: Plan, report: Report) -> None:
    for upstream in plan.router.upstreams.values():
        if plan.is_own(upstream.origin):
            report.add(
                "upstream",
                f"The upstream {origin(upstream.origin)} is this proxy itself.",
                "Unset the base URL variable that names it, or give --upstream the provider's URL.",
                certain=True,
            )
    for name in BASE_URL_VARIABLES:
        url = os.environ.get(name, "")
        if plan.live and not plan.options.port and origin(url) == "http://127.0.0.1:4141":
            report.add(
                "upstream",
                f"{name} names the port of `tapdeck serve`, and `run` takes it as the upstream.",
                f"Unset {name}, unless you mean to send the calls through both proxies.",
            )


def inherited_upstreams_are_valid(report: Report) -> bool:
    """Report a base URL variable that stops `run`. Its value is not shown, as it may be a key."""
    try:
        upstreams_in(os.environ)
    except SettingError as error:
        name = str(error).split()[0]
        fix = "Set it to a URL that starts with http:// or https://, or unset it."
        report.add("upstream", f"{name} is not a URL, so `run` stops.", fix, certain=True)
        return False
    for name in BASE_URL_VARIABLES:
        value = os.environ.get(name, "").strip()
        if value and name not in OLLAMA.base_url_variables and "://" not in value:
            fix = "Start it with http:// or https://."
            report.add("upstream", f"{name} is not a URL, so tapdeck does not use it.", fix)
    return True


def check_proxies(plan: Plan, report: Report) -> None:
    outbound, options, shown = Outbound(), plan.options, []
    for scheme in ("https", "http"):
        try:
            if proxy := outbound.proxy(scheme):
                shown.append(
                    f"{scheme} through {origin(proxy) or 'a proxy'} ({outbound.origin(scheme)})"
                )
        except SettingError as error:
            shown.append(f"{scheme} through a proxy that tapdeck cannot use")
            stops = scheme == "https" and options.intercepting and not options.offline
            if stops or (plan.live and scheme == "https"):
                cause, _, fix = str(error).partition(". ")
                report.add("proxy", f"{cause[0].upper()}{cause[1:]}.", fix, certain=stops)
    if shown and outbound.no_proxy:
        shown.append(f"NO_PROXY lists {plural(len(outbound.no_proxy), 'host')}")
    report.setup["your proxy"] = "; ".join(shown) or "none"
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        if len({os.environ.get(one) for one in (name, name.upper())} - {None}) > 1:
            report.add(
                "proxy",
                f"{name} and {name.upper()} differ, and tapdeck uses the one in lower case.",
                "Give both the same value.",
            )
    for upstream in plan.router.upstreams.values() if plan.live else ():
        url = urlsplit(upstream.origin)
        is_default_ollama = address(upstream.origin) == "127.0.0.1:11434"
        is_local = url.hostname in LOOPBACK and not is_default_ollama
        if is_local and not outbound.is_direct(url.scheme, address(upstream.origin)):
            report.add(
                "proxy",
                f"tapdeck will reach the upstream {origin(upstream.origin)} through the proxy in "
                f"{outbound.origin(url.scheme)}, which may not be on this machine.",
                f"Add {url.hostname} to NO_PROXY.",
            )


def check_trusted_files(report: Report) -> None:
    for name, file in Outbound().ca_files.items():
        try:
            if not os.path.isdir(file) or name == "SSL_CERT_FILE":  # noqa: PTH112
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
        except OSError:
            report.add(
                "ca",
                f"{name} does not name a readable file of certificates, so HTTPS calls may fail.",
                "Point it at a PEM file, or unset it.",
            )


def check_ca(plan: Plan, report: Report) -> None:
    folder = authority.folder()
    certificate, key = folder / "mitmproxy-ca-cert.pem", folder / "mitmproxy-ca.pem"
    fault, fix = "", f"Delete {folder}, and tapdeck makes a new CA."
    if all(map(os.path.exists, (certificate, key))):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(certificate)
            context.load_cert_chain(certificate, key, password="")
            (details,) = context.get_ca_certs()
            start, end = (str(details[name]) for name in ("notBefore", "notAfter"))
            state = f"valid until {end}"
            if not ssl.cert_time_to_seconds(start) <= time.time() <= ssl.cert_time_to_seconds(end):
                state = fault = f"valid only from {start} until {end}"
        except (OSError, ValueError):
            state = fault = "unreadable, or does not fit its key"
        report.setup["CA"] = f"{certificate}, {state}"
    else:
        report.setup["CA"] = f"none yet; --intercept makes one in {folder}"
        if not os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK):
            fault, fix = (
                "missing, and cannot be made there",
                "Set TAPDECK_CA_DIR to another folder.",
            )
    if fault and plan.options.intercepting:
        report.add("ca", f"tapdeck's CA in {folder} is {fault}.", fix, certain=True)
