// Shorthands for finding and making elements, and the line of news at the foot of the page.

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function say(text, kind) {
  const toast = $("#toast");
  if (text || toast.className === kind) Object.assign(toast, { textContent: text, className: kind });
}

function flash(text) {
  say(text, "passing");
  setTimeout(say, 2000, "", "passing");
}
