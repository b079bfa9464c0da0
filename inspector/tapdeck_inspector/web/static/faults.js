// The faults panel: lists the proxy's rules, and adds and removes them.

panels["#rules"] = async (list) => {
  const rows = (await (await ask("faults")).json()).map(({ id, rule, matched, fired }) => {
    const remove = element("button", { ariaLabel: `Remove ${rule}` }, "Remove");
    remove.dataset.remove = `/${id}`;
    const counts = [`matched ${matched}`, `fired ${fired}`].map((text, index) =>
      element("span", { className: index && fired ? "tag fault" : "tag" }, text));
    return element("li", { id: `rule-${id}` }, element("code", {}, rule), ...counts, remove);
  });
  patchChildren(list, element("ul", {}, ...rows));
};

const changeRules = (path, options) => change(`faults${path}`, options, $("#rule-error"));

clicks["[data-remove]"] = (button) => changeRules(button.dataset.remove, { method: "DELETE" });
clicks["[data-rule]"] = (button) => Object.assign($("#add-rule input"), { value: button.dataset.rule }).focus();

submits["#add-rule"] = async (form) => {
  if (form.sending) return; // Enter was pressed twice
  form.sending = true;
  if (await changeRules("", { method: "POST", body: JSON.stringify({ rule: form.rule.value }) })) form.reset();
  form.sending = false;
};
