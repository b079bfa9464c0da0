// Opens the first view, once every other script has added its handlers.

addEventListener("hashchange", () => go());
history.scrollRestoration = "manual";
go();
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
