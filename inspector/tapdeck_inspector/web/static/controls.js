// Handles clicks, keys and forms.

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

/** For each selector, what a click does. Other scripts add their own, as they do to `submits`. */
const clicks = {
  "[data-do]": (button) => actions[button.dataset.do](),
  "[data-copy]": (button) => copy(button).catch(() => flash("The browser refused to copy.")),
  "[data-copy-from]": (link) =>
    load(link.hash.slice(1))
      .then(({ content }) => copy($("[data-copy]", content)))
      .catch(() => (location.hash = link.hash)),
  "[data-repin]": (button) => visit(location.hash, { pins: [button.dataset.repin] }),
  ".evidence a": (link) => visit(link.hash),
};

const submits = {
  "#unlock form"(form) {
    sessionStorage.setItem("token", form.token.value.trim());
    $("#unlock").close("token");
    go();
  },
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
    // The field has to take the very next key, so there is no time to fetch a view that has one.
    const field = !isLoading() && $("main .search input");
    if (field) {
      field.focus();
      field.select();
    } else if (!exported) $("#search").showModal();
  },
};
for (let tab = 1; tab <= 9; tab++) keys[tab] = press(`.tabs a:nth-child(${tab})`);

addEventListener("click", (event) => {
  // By the second click of a double click, another button may have moved under the pointer.
  if (event.detail > 1 && event.target.closest("main button")) return event.preventDefault();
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
  const typing = event.target.matches("input, select, textarea");
  if (typing ? event.key !== "Escape" || event.isComposing : !Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  if (typing) event.target.blur();
  else keys[event.key]();
});

addEventListener("submit", (event) => {
  for (const [selector, act] of Object.entries(submits)) {
    if (!event.target.matches(selector)) continue;
    event.preventDefault();
    return act(event.target, event.submitter);
  }
});
