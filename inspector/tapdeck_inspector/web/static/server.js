// Talks to tapdeck, with the token if it wants one. In an exported file, it reads the views from the file.

const API = "/_tapdeck/api/";
/** In an exported file, this holds every view by its address, as ranges of a shared list of pieces. */
const exported = $("#views") && JSON.parse($("#views").textContent);

class Refusal extends Error {}

async function ask(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json" };
  // A header can only hold bytes, but a token may have any Unicode character.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const response = await fetch(API + path, { ...options, headers });
  if (response.status === 401) {
    $("#refused").hidden = !token;
    $("#unlock").returnValue = "";
    $("#unlock").showModal();
  }
  if (!response.ok) throw new Refusal((await response.json()).error);
  return response;
}

/** Fetches a view's version and content. The content is empty if the page already has that version. */
async function load(address, { pins = [], have = "", signal } = {}) {
  const template = document.createElement("template");
  if (exported) {
    const spans = Object.hasOwn(exported.views, address) && exported.views[address];
    const absent = exported.shortened[address.match(/^\/call\/(\d+)/)?.[1]] ?? exported.absent;
    template.innerHTML = spans ? spans.flatMap((span) => exported.pieces.slice(...span)).join("") : absent;
    return { content: template.content };
  }
  const at = pins.length ? `${address}${address.includes("?") ? "&" : "?"}${pins.join("&")}` : address;
  const response = await ask(`ui/view?${new URLSearchParams({ at, have })}`, { signal });
  const html = await response.text();
  template.innerHTML = html;
  return { version: response.headers.get("X-Version"), content: html && template.content };
}

/** Moves a token out of the address, where tapdeck's printed URL has it, and into this tab's storage. */
function takeToken() {
  const [, token, rest] = location.hash.match(/^#token=(.*?)(?:&(\/.*))?$/) ?? [];
  if (!token) return;
  sessionStorage.setItem("token", decodeURIComponent(token.replaceAll(/%(?![\da-f]{2})/gi, "%25")));
  history.replaceState(null, "", `#${rest ?? "/"}`);
  $("#unlock").close("token");
}

// There is nothing to see behind the dialog, so only a token closes it.
$("#unlock").addEventListener("cancel", (event) => event.preventDefault());
$("#unlock").addEventListener("close", ({ target }) => target.returnValue || target.showModal());
