// Shows the view that the URL names, and keeps it fresh. The server draws every view.

const app = $("#app");
/** For each selector, a function that fills that element from the control API. It runs after every poll. */
const panels = {};
/** Where the reader was in each entry of the history that they have left. */
const places = new Map();
let shown = {};
let following = new AbortController();

const isLoading = () => document.body.classList.contains("loading");
/** What the view has chosen for itself, such as which tape `last` is, and is to choose again in an update. */
const currentPins = () => $$("[data-pin]").map((each) => each.dataset.pin).filter(Boolean);

/** Shows the view in the address, with any `pins`. `inPlace` keeps the elements that the present view shares with it. */
function go({ inPlace = false, pins = [] } = {}) {
  takeToken();
  if (shown.entry && !isLoading()) places.set(shown.entry, { ...currentPlace(), pins: currentPins() });
  // Each entry of the history gets a name, so that going back can return to the same place.
  if (!history.state) history.replaceState(Math.random(), "");
  following.abort();
  following = new AbortController();
  const [address, anchor] = location.hash.slice(1).split("#");
  follow({ address: address || "/", anchor, inPlace, pins, entry: history.state }, following.signal);
}

/** Opens an address as a new entry of the history, even if only its anchor is new, or nothing is. */
function visit(hash, options) {
  history[hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  go(options);
}

async function follow(wanted, signal) {
  let arrived = false;
  document.body.classList.add("loading");
  while (!signal.aborted) {
    const began = arrived && performance.now();
    let pause = $("[data-live]") ? 250 : 500;
    try {
      if (!arrived) await arrive(wanted, signal);
      else if (!document.hidden) await refresh(signal);
      arrived = true;
      say("", "trouble");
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

async function arrive({ address, anchor, inPlace, pins, entry }, signal) {
  const place = places.get(entry);
  const { version, content } = await load(address, { pins: place?.pins ?? pins, signal });
  signal.throwIfAborted();
  const onward = $("[data-redirect]", content);
  if (onward) {
    history.replaceState(null, "", onward.hash);
    go();
    signal.throwIfAborted();
  }
  shown = { address, version, entry };
  if (inPlace) {
    patchChildren(app, content);
  } else {
    // Chromium reports a change in a field that is removed, which would apply what was half typed.
    for (const form of $$("[data-go]", app)) delete form.dataset.go;
    app.replaceChildren(content);
    $("main").focus({ preventScroll: true });
  }
  const marked = mark(anchor);
  if (place) returnTo(place);
  else if (marked.target) reveal(marked);
  else scrollTo(0, 0);
  document.body.classList.remove("loading");
  await complete();
}

async function refresh(signal) {
  const { version, content } = await load(shown.address, { pins: currentPins(), have: shown.version, signal });
  signal.throwIfAborted();
  shown.version = version;
  if (content) update(app, content);
  await complete();
}

/** Fills in what the process that draws the views does not know. */
async function complete() {
  document.title = `${$("main").dataset.title} · tapdeck`;
  for (const slot of $$("[data-origin]:empty")) slot.textContent = location.origin;
  await fillPanels();
}

async function fillPanels() {
  for (const [selector, fill] of Object.entries(panels)) {
    if ($(selector)) await fill($(selector));
  }
}

/** Asks the control API for a change, and returns whether it was made. If not, `notice` says why. */
async function change(path, options, notice) {
  try {
    await ask(path, options);
    notice.hidden = true;
    await fillPanels();
  } catch (error) {
    Object.assign(notice, { hidden: false, textContent: error.message });
  }
  return notice.hidden;
}
