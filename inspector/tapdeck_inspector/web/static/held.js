// Held calls: a card for each that waits, and a sign on every other view.
// A card is made once and then left alone, so nothing disturbs an edit.

const heldCalls = async () => (await ask("held")).json();

panels["#held-sign"] = async (sign) => {
  if ($("#held")) return;
  const count = (await heldCalls()).length;
  const text = count ? `${count} ${count > 1 ? "calls are" : "call is"} waiting` : "";
  if (text !== sign.textContent) sign.replaceChildren(text && element("a", { href: "#/held" }, text));
};

/** The card of each call, by its id. They outlast the view, so an edit survives a look at another. */
const heldCards = new Map();

panels["#held"] = async (list) => {
  const calls = await heldCalls();
  for (const [id, card] of heldCards) {
    const call = calls.find((each) => each.id === id);
    // A proxy that is started again gives out the same ids, to calls that have not waited as long.
    if (!card.sending && !(call?.waited_ms > card.waited - 1000)) retireCard(id, card);
  }
  for (const call of calls) {
    const card = heldCards.get(call.id) ?? (await makeCard(call));
    if (!card) continue;
    card.waited = call.waited_ms;
    $("[data-slot=waited]", card).textContent = `waiting for ${Math.floor(call.waited_ms / 1000)} s`;
    if (card.parentNode !== list) list.append(card);
  }
  for (const card of unsentEdits) if (card.parentNode !== list) list.prepend(card);
};

/** The cards of calls that left while they were being edited. They stay until they are dismissed. */
const unsentEdits = new Set();

function retireCard(id, card) {
  heldCards.delete(id);
  if ($$("textarea", card).every((area) => area.value === area.defaultValue)) return card.remove();
  unsentEdits.add(card);
  $("[data-gone]", card).hidden = false;
  for (const part of $$(".add, .release .notice, [data-slot=waited], p[data-at]", card)) part.remove();
}

async function makeCard(call) {
  const card = $("#held-call").content.firstElementChild.cloneNode(true);
  // If the call has just left, there is nothing to show. Otherwise the next poll tries again.
  const forms = await ask(`ui/held/${call.id}`).then((response) => response.json(), () => null);
  if (!forms || heldCards.has(call.id)) return heldCards.get(call.id);
  for (const part of $$("[data-at]", card)) if (part.dataset.at !== call.at) part.remove();
  for (const form of $$("[data-form]", card)) {
    if (forms[form.dataset.form] === null) form.parentNode.remove();
    else form.text.defaultValue = forms[form.dataset.form];
  }
  if ($("div > [data-form]", card)) $("[data-plain]", card).remove();
  const slots = {
    at: call.at === "request" ? "request" : "answer",
    title: forms.title,
    rule: forms.rule,
    tape: call.tape,
    sent: forms.request?.replace(/^(#.*\n)+\n/, "") ?? "It has no messages to show.",
    command: `tapdeck held ${call.id} --edit-json --url ${location.origin}`,
  };
  for (const slot of $$("[data-slot]", card)) slot.textContent = slots[slot.dataset.slot] ?? "";
  $("[data-slot=tape]", card).href = `#/tape/${encodeURIComponent(call.tape)}/transcript?page=last`;
  heldCards.set(call.id, Object.assign(card, { heldId: call.id, began: forms.began }));
  return card;
}

submits[".release"] = async (form) => {
  const card = form.closest("section");
  const notice = $(".notice", form);
  if (card.sending) return;
  card.sending = true;
  try {
    const body = JSON.stringify({ began: card.began, form: form.dataset.form, text: form.text?.value });
    const { changed } = await (await ask(`ui/held/${card.heldId}`, { method: "POST", body })).json();
    heldCards.delete(card.heldId);
    card.remove();
    flash(`Let call ${card.heldId} go, ${changed ? "changed" : "as it was"}.`);
  } catch (error) {
    Object.assign(notice, { hidden: false, textContent: `${error.message} Your edit is kept.` });
  }
  card.sending = false;
};

clicks["[data-dismiss]"] = (button) => {
  const card = button.closest("section");
  unsentEdits.delete(card);
  card.remove();
};

clicks["[data-hold]"] = async (button) => {
  const options = { method: "POST", body: JSON.stringify({ rule: button.dataset.hold }) };
  if (await change("faults", options, $("#hold-error"))) flash(`Added the rule ${button.dataset.hold}`);
};
