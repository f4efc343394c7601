"use strict";
// Text only ever reaches the page through textContent, so nothing in a name can become markup.
const PAGE = 15;
const MORE = 200;
const details = JSON.parse(document.getElementById("details").textContent);
const view = history.state ?? {};  // What each table shows, kept for Back and Reload.
const collator = new Intl.Collator("en", { numeric: true });

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function asButton(cell, onclick) {
  cell.replaceChildren(element("button", { textContent: cell.textContent, onclick }));
}

function showDesign(name, design) {
  const varied = new Set(details.problems.flat().flatMap((other) => Object.keys(other.changes)));
  const config = { ...details.base, ...design.changes };
  const lines = (keys) => keys.map((key) => key + ": " + JSON.stringify(config[key])).join("\n");
  const keys = Object.keys(config).sort();
  const parts = [keys.filter((key) => varied.has(key)), keys.filter((key) => !varied.has(key))];
  const dialog = document.querySelector("dialog");
  dialog.querySelector("h3").textContent = name;
  dialog.querySelector(".command").textContent = design.command;
  dialog.querySelector(".config").textContent = parts.map(lines).join("\n\n").trim();
  dialog.querySelector(".copy").onclick = () => {
    getSelection().selectAllChildren(dialog.querySelector(".command"));
    navigator.clipboard?.writeText(design.command).catch(() => {});  // It stays selected.
  };
  dialog.showModal();
}

// A word with "=" must match a whole choice, so that dim=16 does not find dim=160.
function matches(row, word) {
  return /.=./.test(word) ? row.words.includes(word) : row.text.includes(word);
}

// Every row stays in the document, hidden or not, so that the page prints whole.
function makeSearchable(box, place) {
  const body = box.querySelector("tbody");
  const designs = details.problems[box.dataset.problem];
  const rows = Array.from(body.querySelectorAll("tr"), (node, index) => {
    const cells = Array.from(node.cells, (cell) => cell.textContent.trim());
    const text = cells.join(" ").toLowerCase();
    return { node, index, cells, text, words: text.split(/,?\s+/) };
  });
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const status = element("span");
  const more = element("button", { textContent: "Show more" });
  const controls = element("div", { className: "controls" });
  let limit = view[place]?.limit ?? PAGE;
  filter.value = view[place]?.filter ?? "";

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => words.every((word) => matches(row, word)));
    const shown = new Set(found.slice(0, limit));
    for (const row of rows) {
      const { node, index, cells } = row;
      node.hidden = !shown.has(row);
      if (designs && !node.hidden && !node.querySelector("button")) {
        asButton(node.cells[1], () => showDesign(cells[1], designs[index]));
      }
    }
    status.textContent = `${shown.size} of ${found.length} rows.`;
    if (designs) status.textContent += " Choose a design for its config and command.";
    more.hidden = found.length <= limit;
    view[place] = { limit, filter: filter.value };
    history.replaceState(view, "");
  }

  const headers = Array.from(box.querySelectorAll("th"));
  headers.forEach((header, column) => asButton(header, () => {
    const direction = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = direction > 0 ? "ascending" : "descending";
    const numeric = header.classList.contains("number");
    for (const row of rows) {
      const text = row.cells[column];
      row.key = numeric ? parseFloat(text.replaceAll(",", "").replace("−", "-")) : text;
    }
    rows.sort((a, b) => numeric
      ? isNaN(a.key) - isNaN(b.key) || direction * (a.key - b.key) || 0
      : direction * collator.compare(a.key, b.key));
    body.append(...rows.map((row) => row.node));
    show();
  }));
  filter.oninput = show;
  more.onclick = () => { limit += MORE; show(); };
  controls.append(filter, more, status);
  box.prepend(controls);
  show();
}

// The address names what is on show: a dataset, or a figure inside one.
function followAddress() {
  const problems = Array.from(document.querySelectorAll(".problem"));
  const target = document.getElementById(location.hash.slice(1));
  const asked = problems.indexOf(target?.closest(".problem"));
  const own = asked >= 0 ? asked : history.state?.dataset ?? view.dataset ?? 0;
  problems.forEach((problem, index) => { problem.hidden = index !== own; });
  document.querySelectorAll(".tabs a").forEach((tab, index) => {
    tab.ariaCurrent = String(index === own);
  });
  view.dataset = own;
  history.replaceState(view, "");
  if (asked >= 0) target.scrollIntoView();
}

document.addEventListener("pointerover", (event) => {
  const tip = document.getElementById("tip");
  const mark = event.target.closest("path[aria-label]");
  tip.hidden = !mark;
  if (!mark) return;
  tip.textContent = mark.getAttribute("aria-label");
  tip.style.left = "0";
  tip.style.left = Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20) + "px";
  tip.style.top = event.clientY + 14 + "px";
});
document.querySelectorAll(".searchable").forEach(makeSearchable);
for (const link of document.querySelectorAll("a.svg")) {
  const drawing = new XMLSerializer().serializeToString(link.closest("figure").querySelector("svg"));
  link.href = URL.createObjectURL(new Blob([drawing], { type: "image/svg+xml" }));
}
addEventListener("hashchange", followAddress);
followAddress();
