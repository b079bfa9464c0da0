// Keeps a form with `data-go` and the address in agreement: each field is a part of the query.

const LISTS = /(calls|charts)$/;

function withFields(hash, form) {
  const fields = [...new FormData(form)].filter(([, value]) => value.trim());
  return hash + (fields.length ? `?${new URLSearchParams(fields)}` : "");
}

// In place, since the reader may already be typing in the next field.
submits["main [data-go]"] = (form) => visit(withFields(form.dataset.go, form), { inPlace: true });

submits["#search form"] = (form) => {
  visit(withFields(form.dataset.go, form));
  form.reset();
  $("#search").close();
};

// A field applies when it is left, or when a search is cleared.
addEventListener("change", ({ target }) => {
  if (target.matches("main [data-go] *")) target.form.requestSubmit();
});
addEventListener("input", ({ target }) => {
  if (target.matches("main [type=search]") && !target.value) target.form.requestSubmit();
});

// The calls and the charts of the same tapes share their filters.
addEventListener("click", ({ target }) => {
  const link = target.closest("#rail a, .tabs a");
  const form = $("#filters");
  const path = link?.hash.split("?")[0];
  if (!form || !LISTS.test(path) || path === form.dataset.go) return;
  if (path.replace(LISTS, "") === form.dataset.go.replace(LISTS, "")) link.hash = withFields(path, form);
});
