// Brings the page up to date in place, so that the focus, typed text, the selection and open folds all last.
// An old node is reused for a fresh one with the same id, or else with the same tag and first class.

const keyOf = (node) => node.id || `${node.nodeName}.${node.classList?.[0] ?? ""}`;
const inUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

/** Makes the children of `old` like those of `fresh`, which is used up. */
function patchChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    if (match) patch(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let at = old.firstChild;
  for (const node of wanted) {
    // Moving an element would cost it the focus and the selection, so what is in its way moves instead.
    while (node.parentNode === old && at !== node && (at instanceof Text || inUse(node))) {
      at = at.nextSibling;
      at.previousSibling.remove();
    }
    if (node === at) at = at.nextSibling;
    else old.insertBefore(node, at);
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return patchText(old, fresh.data);
  if (old.hasAttribute("data-keep") && fresh.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "data-target") continue;
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

/** Replaces only the end that differs, so that a selection in a growing text stays. */
function patchText(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

/** Patches `root`, and scrolls so that what is being read stays still. A reader at the end of a transcript follows it. */
function update(root, fresh) {
  const selected = getSelection().isCollapsed ? null : getSelection().anchorNode.parentElement;
  const atEnd = scrollY > 0 && innerHeight + scrollY >= document.body.scrollHeight - 4;
  const anchor = [selected, document.activeElement.closest("textarea")].find(isInWindow) ?? middleOfWindow();
  const top = anchor?.getBoundingClientRect().top;
  patchChildren(root, fresh);
  if (atEnd && !selected && $(".turn")) scrollTo(0, document.body.scrollHeight);
  else if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function isInWindow(element) {
  const box = element?.getBoundingClientRect();
  return box?.bottom > 0 && box.top < innerHeight;
}

/** Returns the text or the row that is being read. At the top of the page, what is new comes into view instead. */
function middleOfWindow() {
  const reachesIt = (each) => each.checkVisibility() && each.getBoundingClientRect().bottom > innerHeight / 2;
  return scrollY > 0 ? $$("main :is(.text, tr[id], li[id])").find(reachesIt) : undefined;
}
