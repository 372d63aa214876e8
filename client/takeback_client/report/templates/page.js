// Chooses among panes that are already in the page. It never turns text into markup.
"use strict";

const root = document.documentElement;
const main = document.querySelector("main");
const tree = document.getElementById("tree");
const filter = document.getElementById("filter");
const onlyFlagged = document.getElementById("flagged");
const rows = [...tree.children];
const entries = new Map([...document.querySelectorAll("nav a")].map((entry) => [entry.hash, entry]));
const words = rows.map((row) => `${row.textContent} ${row.dataset.words ?? ""}`.toLowerCase());
const ids = rows.map((row) => (row.dataset.words === undefined ? "" : row.hash.slice("#d-".length).toLowerCase()));
const cutCount = rows.filter((row) => "cut" in row.dataset).length;
const narrow = matchMedia("(max-width: 50rem)");
const SHORT_ID_LENGTH = 8;
const scrolled = new Map();
let chosen = entries.get("#review");
let cursor = rows[0];
let addressTimer;

const level = (row) => Number(row.ariaLevel);
const paneOf = (entry) => document.getElementById(entry.hash.slice(1));
const isRow = (entry) => entry.parentElement === tree;
const shownRows = () => rows.filter((row) => !row.hidden);
const parentOf = (row) => rows.slice(0, rows.indexOf(row)).findLast((above) => level(above) < level(row));

function show(entry) {
  scrolled.set(chosen, main.scrollTop);
  mark(chosen, false);
  mark(entry, true);
  chosen = entry;
  main.scrollTop = scrolled.get(entry) ?? 0;
  if (isRow(entry)) {
    if (entry.hidden) reveal(entry);
    moveCursor(entry);
    entry.scrollIntoView({ block: "nearest" });
  }
}

function mark(entry, on) {
  paneOf(entry).classList.toggle("open", on);
  entry.setAttribute(isRow(entry) ? "aria-selected" : "aria-current", on);
}

// The tree is one stop for the Tab key.
function moveCursor(row) {
  cursor.tabIndex = -1;
  row.tabIndex = 0;
  cursor = row;
}

function choose(entry) {
  if (!entry) return;
  show(entry);
  entry.focus();
  // Browsers limit how often the address may change, which a key that is held down would exceed.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(history.state, "", chosen.hash), 150);
}

// On a narrow screen the whole page scrolls, so each step of the history remembers how far.
function leaveFor(hash) {
  clearTimeout(addressTimer);
  history.replaceState({ top: scrollY }, "", chosen.hash);
  history.pushState(null, "", hash);
}

function visit(entry) {
  if (entry !== chosen || narrow.matches) leaveFor(entry.hash);
  choose(entry);
  showDetails();
}

function showDetails() {
  if (!narrow.matches) return;
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function followAddress() {
  show(entries.get(location.hash) ?? entries.get("#review"));
  scrollTo(0, history.state?.top ?? 0);
}

// An id is random text, in which a short word can occur by chance.
function hasWord(index, word) {
  return words[index].includes(word) || (word.length >= SHORT_ID_LENGTH && ids[index].endsWith(word));
}

function reveal(row) {
  filter.value = "";
  onlyFlagged.checked = false;
  for (let above = parentOf(row); above; above = parentOf(above)) above.ariaExpanded = "true";
  refresh();
}

function fold(row, folded) {
  row.ariaExpanded = String(!folded);
  refresh();
}

function refresh() {
  const wanted = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const filtered = wanted.length > 0 || onlyFlagged.checked;
  let foldedAt = Infinity;
  rows.forEach((row, index) => {
    if (level(row) <= foldedAt) foldedAt = row.ariaExpanded === "false" ? level(row) : Infinity;
    const fits = wanted.every((word) => hasWord(index, word)) && (!onlyFlagged.checked || row.matches(".flagged"));
    row.hidden = filtered ? !fits : level(row) > foldedAt;
  });
  const shown = shownRows();
  const unsearched = cutCount && wanted.length ? `, and ${cutCount} with more paths than this page can search` : "";
  tree.classList.toggle("filtered", filtered);
  document.getElementById("matches").textContent = filtered ? `${shown.length} found${unsearched}` : "";
  if (cursor.hidden && shown.length) moveCursor(shown[0]);
}

function moveBy(rowCount) {
  const shown = shownRows();
  choose(shown[Math.max(0, Math.min(shown.indexOf(cursor) + rowCount, shown.length - 1))]);
}

function nextFlagged() {
  const from = rows.indexOf(chosen) + 1;
  choose([...rows.slice(from), ...rows.slice(0, from)].find((row) => row.matches(".flagged")));
}

function focusTree() {
  if (cursor.hidden) filter.focus();
  else choose(cursor);
}

function foldOrGoToParent() {
  if (cursor.ariaExpanded === "true") fold(cursor, true);
  else choose(parentOf(cursor));
}

function unfoldOrGoToChild() {
  if (cursor.ariaExpanded === "false") fold(cursor, false);
  else if (cursor.ariaExpanded === "true") moveBy(1);
}

const KEYS = {
  tree: {
    ArrowDown: () => moveBy(1),
    ArrowUp: () => moveBy(-1),
    PageDown: () => moveBy(20),
    PageUp: () => moveBy(-20),
    End: () => moveBy(rows.length),
    Home: () => moveBy(-rows.length),
    ArrowLeft: foldOrGoToParent,
    ArrowRight: unfoldOrGoToChild,
    Enter: () => {
      if (narrow.matches) return visit(cursor);
      choose(cursor);
      main.focus();
    },
  },
  filter: { ArrowDown: focusTree, Enter: focusTree },
  page: {
    j: () => moveBy(isRow(chosen) ? 1 : 0),
    k: () => moveBy(isRow(chosen) ? -1 : 0),
    n: nextFlagged,
    r: () => {
      choose(entries.get("#review"));
      main.focus();
      showDetails();
    },
    "/": () => filter.focus(),
    Escape: focusTree,
  },
};

function actionFor({ key, target }) {
  if (target === filter) return KEYS.filter[key];
  const inTree = tree.contains(target) || target === document.body;
  if (inTree && key in KEYS.tree) return KEYS.tree[key];
  return KEYS.page[key];
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    action();
  }
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    const folds = link.ariaExpanded && event.target.matches(".mark");
    if (folds) fold(link, link.ariaExpanded === "true");
    if (entries.has(link.hash) && !(folds && narrow.matches)) visit(entries.get(link.hash));
  } else if (event.target.matches(".copy")) {
    copy(event.target);
  }
});

// Where the clipboard is refused, the command is left selected.
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
}

document.getElementById("theme").addEventListener("click", () => {
  const present = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = present === "dark" ? "light" : "dark";
});

document.getElementById("fold")?.addEventListener("click", ({ target }) => {
  const unfold = target.textContent !== "Fold all";
  for (const file of document.querySelectorAll("#review .file")) file.open = unfold;
  target.textContent = unfold ? "Fold all" : "Unfold all";
});

document.getElementById("contents").addEventListener("click", () => {
  leaveFor(chosen.hash);
  document.querySelector("nav").scrollIntoView();
  chosen.focus();
});

history.scrollRestoration = "manual";
filter.addEventListener("input", refresh);
onlyFlagged.addEventListener("change", refresh);
addEventListener("popstate", followAddress);
for (const row of rows) row.tabIndex = row === cursor ? 0 : -1;
root.classList.add("live");
followAddress();
