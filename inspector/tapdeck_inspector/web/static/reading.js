// Takes the reader to the words that a link names, and back to where they were.

/** Marks the element and the words of an anchor such as `m7-3:my%20,teapot`, and returns what it marked. */
function mark(anchor = "") {
  const [id, ...pairs] = anchor.split(":");
  const target = id && document.getElementById(id);
  $("[data-target]")?.removeAttribute("data-target");
  CSS.highlights?.delete("found");
  if (!target) return {};
  target.dataset.target = "";
  const ranges = pairs.map((pair) => findWords(target, pair)).filter(Boolean);
  CSS.highlights?.set("found", new Highlight(...ranges));
  return { target, ranges };
}

/** Returns the range of some words. Spaces are left out of the comparison, since a fold may come in place of one. */
function findWords(target, pair) {
  const squeezed = (text) => text.replaceAll(/\s+/g, "");
  const [lead, words] = pair.split(",").map((text) => squeezed(new URLSearchParams(`_=${text}`).get("_")));
  const nodes = textNodes(target);
  const texts = nodes.map((node) => squeezed(node.data));
  const all = texts.join("");
  const start = all.includes(lead + words) ? all.indexOf(lead + words) + lead.length : all.indexOf(words);
  if (!words || start < 0) return null;

  function place(count, past) {
    let index = 0;
    while (count >= texts[index].length) count -= texts[index++].length;
    return [nodes[index], [...nodes[index].data.matchAll(/\S/g)][count].index + past];
  }
  const range = new Range();
  range.setStart(...place(start, 0));
  range.setEnd(...place(start + words.length - 1, 1));
  return range;
}

/** Returns a message's own text. The results that are shown inside an answer are other messages. */
function textNodes(target) {
  const own = $$(".text", target).filter((text) => text.closest(".result") === target.closest(".result"));
  const leaves = (node) => (node instanceof Text ? [node] : [...node.childNodes].flatMap(leaves));
  return own.flatMap(leaves);
}

function reveal({ target, ranges }) {
  for (const details of $$("details", target)) {
    if (ranges.some((range) => range.intersectsNode(details))) details.open = true;
  }
  target.scrollIntoView({ block: target.offsetHeight < innerHeight / 2 ? "center" : "start" });
  const words = ranges[0]?.getBoundingClientRect();
  if (words?.bottom > innerHeight * 0.8) scrollBy(0, words.top - innerHeight / 3);
  $("[data-row]", target.closest(".turn") ?? target)?.focus({ preventScroll: true });
}

/** Returns every fold, by a name that it will have again when its view is next drawn. */
function folds() {
  const groups = Map.groupBy($$("main details"), (details) => details.closest("[id]").id);
  return new Map([...groups].flatMap(([id, group]) => group.map((details, index) => [`${id} ${index}`, details])));
}

function currentPlace() {
  const open = new Map([...folds()].map(([name, details]) => [name, details.open]));
  return { open, top: scrollY, link: document.activeElement.getAttribute("href") };
}

function returnTo({ open, top, link }) {
  for (const [name, details] of folds()) details.open = open.get(name) ?? details.open;
  $$("main a[href]").find((each) => each.getAttribute("href") === link)?.focus({ preventScroll: true });
  scrollTo(0, top);
}
