// Shows the view that the URL names, keeps it fresh, and handles keys. The server draws every view.

const API = "/_tapdeck/api/";
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const app = $("#app");
/** In an exported file, this holds every view by its address, as ranges of a shared list of pieces. */
const exported = $("#views") && JSON.parse($("#views").textContent);

// ---- Talking to tapdeck

class Refusal extends Error {}

async function ask(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json" };
  // A header can only hold bytes, but a token may have any Unicode character.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const response = await fetch(API + path, { ...options, headers });
  if (response.status === 401) {
    $("#refused").hidden = !token;
    $("#unlock").showModal();
  }
  if (!response.ok) throw new Refusal((await response.json()).error);
  return response;
}

/** Fetches a view's version and content. The content is empty if the page already has that version. */
async function load(address, have = "", signal = undefined) {
  const template = document.createElement("template");
  if (exported) {
    const spans = Object.hasOwn(exported.views, address) && exported.views[address];
    template.innerHTML = spans ? spans.flatMap((span) => exported.pieces.slice(...span)).join("") : exported.absent;
    return { content: template.content };
  }
  const response = await ask(`ui/view?${new URLSearchParams({ at: address, have })}`, { signal });
  const html = await response.text();
  template.innerHTML = html;
  return { version: response.headers.get("X-Version"), content: html && template.content };
}

// ---- Showing a view

/** Makes `old` like `fresh` in place, which keeps the focus, the selection and what is unfolded. */
function patchChildren(old, fresh) {
  let at = old.firstChild;
  const ids = new Set([...fresh.children].map((child) => child.id));
  const byId = new Map([...old.children].map((child) => [child.id, child]));
  for (const node of [...fresh.childNodes]) {
    while (at?.id && !ids.has(at.id)) at = discard(at);
    const match = node.id ? byId.get(node.id) : !at?.id && at?.nodeName === node.nodeName && at;
    if (!match) {
      old.insertBefore(node, at);
      continue;
    }
    while (at && at !== match && !at.id) at = discard(at);
    if (match === at) at = at.nextSibling;
    else old.insertBefore(match, at);
    patch(match, node);
  }
  while (at) at = discard(at);
}

function discard(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.hasAttribute("data-keep") && fresh.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "data-target") continue;
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

let shown = {};
/** The name of the field that is to have the focus in the next view. */
let wantedField;
let following = new AbortController();
const scrolls = new Map();

function go() {
  const [, token, rest] = location.hash.match(/^#token=(.*?)(?:&(\/.*))?$/) ?? [];
  if (token) {
    sessionStorage.setItem("token", decodeURIComponent(token.replaceAll(/%(?![\da-f]{2})/gi, "%25")));
    history.replaceState(null, "", `#${rest ?? "/"}`);
  }
  const [address, anchor] = location.hash.slice(1).split("#");
  // Each entry of the history gets a name, so that going back can return to the same place.
  if (!history.state) history.replaceState(Math.random(), "");
  following.abort();
  following = new AbortController();
  follow(address || "/", anchor, following.signal);
}

async function follow(address, anchor, signal) {
  let arrived = false;
  document.body.classList.add("loading");
  while (!signal.aborted) {
    const began = arrived && performance.now();
    let pause = $("[data-live]") ? 250 : 500;
    try {
      if (!arrived || !document.hidden) {
        await refresh(address, signal);
        if (!arrived) arrive(anchor);
        arrived = true;
        if ($("#rules")) await listRules();
        say("", "trouble");
      }
    } catch (error) {
      if (signal.aborted || $("#unlock").open) return;
      say(`${error instanceof Refusal ? error.message : "tapdeck is not answering."} Still trying…`, "trouble");
      pause = 1000;
    }
    if (exported) return;
    // A view that is slow to redraw is asked for less often, so the page never keeps a core busy.
    const took = began ? performance.now() - began : 0;
    await new Promise((resume) => setTimeout(resume, Math.max(pause, 2 * took)));
  }
}

async function refresh(address, signal) {
  const same = shown.address === address;
  const { version, content } = await load(address, same ? shown.version : "", signal);
  signal.throwIfAborted();
  shown = { address, version };
  if (!content) return;
  if (same) {
    const atEnd = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 4;
    patchChildren(app, content);
    if (atEnd && $(".turn")) scrollTo(0, document.body.scrollHeight);
  } else {
    const field = wantedField ?? document.activeElement.closest("[data-go] [name]")?.name;
    wantedField = undefined;
    app.replaceChildren(content);
    const input = field && $(`[data-go] [name="${field}"]`);
    (input || $("main")).focus({ preventScroll: true });
    if (input?.selectionStart === 0) input.selectionStart = input.value.length;
  }
  document.title = `${$("main").dataset.title} · tapdeck`;
  for (const slot of $$("[data-origin]")) slot.textContent = location.origin;
}

function arrive(anchor) {
  document.body.classList.remove("loading");
  $("[data-target]")?.removeAttribute("data-target");
  const target = anchor && document.getElementById(anchor);
  if (!target) return scrollTo(0, scrolls.get(history.state) ?? 0);
  target.dataset.target = "";
  target.scrollIntoView({ block: target.offsetHeight < innerHeight / 2 ? "center" : "start" });
  $("[data-row]", target.closest(".turn") ?? target)?.focus({ preventScroll: true });
}

function say(text, kind) {
  const toast = $("#toast");
  if (text || toast.className === kind) Object.assign(toast, { textContent: text, className: kind });
}

function flash(text) {
  say(text, "passing");
  setTimeout(say, 2000, "", "passing");
}

// ---- The faults panel

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

async function listRules() {
  const rows = (await (await ask("faults")).json()).map(({ id, rule, matched, fired }) => {
    const remove = element("button", { ariaLabel: `Remove ${rule}` }, "Remove");
    remove.dataset.remove = `/${id}`;
    const counts = [`matched ${matched}`, `fired ${fired}`].map((text, index) =>
      element("span", { className: index && fired ? "tag fault" : "tag" }, text));
    return element("li", { id: `rule-${id}` }, element("code", {}, rule), ...counts, remove);
  });
  if ($("#rules")) patchChildren($("#rules"), element("ul", {}, ...rows));
}

async function changeRules(path, options) {
  const notice = $("#rule-error");
  try {
    await ask(`faults${path}`, options);
    notice.hidden = true;
    await listRules();
  } catch (error) {
    Object.assign(notice, { hidden: false, textContent: error.message });
  }
  return notice.hidden;
}

// ---- Clicks, forms and keys

async function copy(button) {
  await navigator.clipboard.writeText(JSON.parse(button.dataset.copy));
  flash("Copied");
}

function focusRow(step) {
  const rows = $$("main [data-row]");
  const current = rows.indexOf(document.activeElement);
  const inView = rows.find((row) => row.getBoundingClientRect().top > 0);
  (current < 0 ? inView : rows[current + step])?.focus();
}

const actions = {
  keys: () => $("#keys").showModal(),
  skip: () => $("main").focus(),
  theme() {
    const root = document.documentElement;
    const dark = matchMedia("(prefers-color-scheme: dark)").matches;
    const now = root.dataset.theme ?? (dark ? "dark" : "light");
    localStorage.setItem("theme", (root.dataset.theme = now === "dark" ? "light" : "dark"));
  },
};

const clicks = {
  "[data-do]": (button) => actions[button.dataset.do](),
  "[data-copy]": (button) => copy(button).catch(() => flash("The browser refused to copy.")),
  "[data-copy-from]": (link) =>
    load(link.hash.slice(1))
      .then(({ content }) => copy($("[data-copy]", content)))
      .catch(() => (location.hash = link.hash)),
  "[data-remove]": (button) => changeRules(button.dataset.remove, { method: "DELETE" }),
  "[data-rule]": (button) => Object.assign($("#add-rule input"), { value: button.dataset.rule }).focus(),
  // The address may be the same as it was, and then the browser would do nothing.
  ".evidence a": (link) => (link.hash === location.hash ? go() : (location.hash = link.hash)),
};

const press = (selector) => () => $(selector)?.click();
const keys = {
  j: () => focusRow(1),
  k: () => focusRow(-1),
  "[": press("[rel=prev]"),
  "]": press("[rel=next]"),
  p: press("[data-step=previous]"),
  n: press("[data-step=next]"),
  T: press('#rail [href="#/"]'),
  C: press('#rail [href="#/calls"]'),
  H: press('#rail [href="#/charts"]'),
  F: press('#rail [href="#/faults"]'),
  t: actions.theme,
  "?": actions.keys,
  e() {
    const open = Boolean($("main details:not([open])"));
    for (const details of $$("main details")) details.open = open;
  },
  "/"() {
    if (exported || $("[name=q]")) return $("[name=q]")?.focus();
    wantedField = "q";
    location.hash = "#/calls";
  },
};
for (let tab = 1; tab <= 7; tab++) keys[tab] = press(`.tabs a:nth-child(${tab})`);

addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  for (const [selector, act] of Object.entries(clicks)) {
    const target = event.target.closest(selector);
    if (!target) continue;
    event.preventDefault();
    return act(target);
  }
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog[open]")) return;
  if (event.target.matches("input, select")) return event.key === "Escape" && event.target.blur();
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});

addEventListener("submit", async (event) => {
  const form = event.target;
  const fields = [...new FormData(form)].filter(([, value]) => value.trim());
  if (form.method === "dialog") {
    if (!form.token) return;
    sessionStorage.setItem("token", form.token.value.trim());
    return go();
  }
  event.preventDefault();
  if (form.dataset.go) {
    location.hash = form.dataset.go + (fields.length ? `?${new URLSearchParams(fields)}` : "");
  } else if (await changeRules("", { method: "POST", body: JSON.stringify({ rule: form.rule.value }) })) {
    form.reset();
  }
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-go] :is(select, [type=checkbox])")) target.form.requestSubmit();
});
addEventListener("scroll", () => {
  if (history.state && !document.body.classList.contains("loading")) scrolls.set(history.state, scrollY);
});
addEventListener("hashchange", go);
$("#unlock").addEventListener("cancel", (event) => event.preventDefault());

history.scrollRestoration = "manual";
go();
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
