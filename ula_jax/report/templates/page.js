"use strict";
// Enlarges pictures, copies commands, and keeps decisions. The page can be read without it.
document.documentElement.classList.add("runs");

function made(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function copier(source) {
  const button = made("button", { type: "button", textContent: "Copy" });
  button.onclick = async () => {
    getSelection().selectAllChildren(source);
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  };
  return button;
}

for (const command of document.querySelectorAll("pre code")) command.parentNode.after(copier(command));

const dialog = document.querySelector("dialog");
const pictures = [...document.querySelectorAll(".pictures img")];

function enlarge(picture) {
  const whole = picture.dataset.whole;
  const maps = [...document.querySelectorAll("#maps img")].filter(
    (each) => whole && each !== picture && each.dataset.whole === whole,
  );
  const heading = picture.closest(".side, article")?.querySelector("h4, h3");
  const captions = [heading, ...picture.parentNode.querySelectorAll(":scope > span:not(.path)")];
  const path = made("code", { textContent: whole ?? "" });
  dialog.lastElementChild.replaceChildren(
    ...[picture, ...maps].map(({ src, alt }) => made("img", { src, alt })),
    made("p", { textContent: captions.map((each) => each?.textContent ?? "").join(" ") }),
    ...(whole ? [path, copier(path)] : []),
  );
  dialog.showModal();
}

dialog.onclick = (event) => event.target === dialog && dialog.close();
for (const picture of pictures) {
  Object.assign(picture, { tabIndex: 0, role: "button", onclick: () => enlarge(picture) });
  picture.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    enlarge(picture);
  };
}

const items = [...document.querySelectorAll("li[data-path]")];
const store = `ula-decisions ${document.body.dataset.store}`;
const KEYS = { k: "keep", r: "relabel", d: "drop", u: null };
const MOVES = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const stored = () => new Map(JSON.parse(localStorage.getItem(store)) ?? []);
let decisions = new Map();
try {
  decisions = stored();
} catch {
  // A browser may forbid storage. Decisions then last until the page is closed.
}

function show(item) {
  const { action = "", label } = decisions.get(item.dataset.path) ?? {};
  item.dataset.action = action;
  for (const button of item.querySelectorAll("button")) button.ariaPressed = button.value === action;
  if (action !== "relabel") return item.querySelector("select")?.remove();
  if (!item.querySelector("select")) item.append(document.getElementById("classes").content.cloneNode(true));
  const select = Object.assign(item.querySelector("select"), { value: label });
  select.onchange = () => decide(item, "relabel", select.value);
}

function count() {
  const paths = new Set(items.map((item) => item.dataset.path));
  const decided = [...paths].filter((path) => decisions.has(path)).length;
  document.getElementById("decided").textContent = `${decided} of ${paths.size} decided`;
}

function decide(item, action, chosen) {
  const { path, likelier } = item.dataset;
  const first = document.getElementById("classes").content.querySelector("option").value;
  const label = action === "relabel" ? (chosen ?? (likelier || first)) : "";
  const enter = (map) => (action ? map.set(path, { action, label }) : map.delete(path));
  enter(decisions);
  items.filter((each) => each.dataset.path === path).forEach(show);
  count();
  const latest = stored(); // Another tab may have added to them.
  enter(latest);
  localStorage.setItem(store, JSON.stringify([...latest]));
}

items.forEach((item, at) => {
  const buttons = made("div", { className: "actions" });
  for (const value of ["keep", "relabel", "drop"]) {
    const onclick = () => decide(item, item.dataset.action === value ? null : value);
    buttons.append(made("button", { type: "button", tabIndex: -1, textContent: value, value, onclick }));
  }
  item.append(buttons);
  item.tabIndex = 0;
  item.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    const isOurs = key in KEYS || event.key in MOVES;
    if (!isOurs || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
    event.preventDefault();
    // Where no class is likelier, the user has yet to pick one.
    const stays = key === "u" || (key === "r" && !item.dataset.likelier);
    items[at + (MOVES[event.key] ?? (stays ? 0 : 1))]?.focus();
    if (key in KEYS) decide(item, KEYS[key]);
  };
  show(item);
});

if (document.getElementById("download")) {
  count();
  document.getElementById("download").onclick = () => {
    // The apostrophe keeps a spreadsheet from running a name as a formula.
    const cell = (text) => `"${text.replace(/^[=+@-]/, "'$&").replaceAll('"', '""')}"`;
    const rows = [...decisions].map(([path, { action, label }]) => [path, action, label].map(cell));
    const file = new Blob([["path,action,label", ...rows, ""].join("\n")], { type: "text/csv" });
    made("a", { href: URL.createObjectURL(file), download: "decisions.csv" }).click();
  };
}
