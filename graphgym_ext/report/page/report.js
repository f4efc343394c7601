"use strict";
// Text only ever reaches the page through textContent, so nothing in a name can become markup.
const PAGE = 15;
const MORE = 200;
const details = JSON.parse(document.getElementById("details").textContent);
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
  dialog.showModal();
}

// Only the rows on show are in the document, which keeps a table of 10,000 designs quick.
function makeSearchable(box) {
  const body = box.querySelector("tbody");
  const designs = details.problems[box.dataset.problem];
  const rows = Array.from(body.querySelectorAll("tr"), (node, index) => {
    const cells = Array.from(node.cells, (cell) => cell.textContent.trim());
    return { node, index, cells, text: cells.join(" ").toLowerCase() };
  });
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const status = element("span");
  const more = element("button", { textContent: "Show more" });
  const controls = element("div", { className: "controls" });
  let limit = PAGE;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => words.every((word) => row.text.includes(word)));
    const shown = found.slice(0, limit);
    for (const { node, index, cells } of shown) {
      node.hidden = false;
      if (designs) asButton(node.cells[1], () => showDesign(cells[1], designs[index]));
    }
    body.replaceChildren(...shown.map((row) => row.node));
    status.textContent = `${shown.length} of ${found.length} rows.`;
    if (designs) status.textContent += " Click a design for its config and command.";
    more.hidden = found.length <= limit;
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
    show();
  }));
  filter.oninput = show;
  more.onclick = () => { limit += MORE; show(); };
  controls.append(filter, more, status);
  box.prepend(controls);
  show();
}

function makeTabs(bar) {
  const problems = Array.from(document.querySelectorAll(".problem"));
  if (problems.length < 2) return;
  const tabs = problems.map((problem) => element("button", {
    textContent: problem.dataset.name,
    onclick: () => problems.forEach((other, index) => {
      other.hidden = other !== problem;
      tabs[index].ariaPressed = String(other === problem);
    }),
  }));
  bar.append(...tabs);
  tabs[0].click();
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
document.querySelectorAll(".tabs").forEach(makeTabs);
