const { cells, recipes, kinds, suites, baseline } = JSON.parse(document.getElementById("data").textContent);
const [filter, state, shown, dialog] = ["filter", "state", "shown", "details"].map((id) => document.getElementById(id));
const body = document.querySelector("#table tbody");
const rows = [...body.rows].map((row) => ({
  row,
  cell: cells[row.dataset.cell],
  words: [...[...row.cells].map((td) => td.textContent), kinds[cells[row.dataset.cell].kinds]].join(" ").toLowerCase(),
}));
const SMALLEST_ERROR = 1e-8;

const [chosenButton, inherited] = ["chosen", "inherited"].map((id) => document.getElementById(id));
const LABELS = ["model", "shape", "device", "branch"];
const DOUBLE_CLICK_MS = 1000;
let chosen = null, openedAt = 0, isLeaving = false;

// A row must pass all of the typed words, the result and the choice in the grid, which is exact.
function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const matching = rows.filter(({ cell, words: own }) =>
    (!chosen || (cell.model === chosen.model && cell.device === chosen.device))
    && words.every((word) => own.includes(word)) && (!state.value || cell.states.includes(state.value)));
  // The baseline's own faults stay folded away, unless they are asked for or are all that there is.
  const own = matching.filter(({ cell }) => !cell.isInherited);
  const listed = new Set(inherited?.checked || chosen || state.value || !own.length ? matching : own);
  for (const entry of rows) entry.row.style.display = listed.has(entry) ? "" : "none";
  chosenButton.hidden = !chosen;
  chosenButton.textContent = chosen ? `${chosen.model} on ${chosen.device} ✕` : "";
  shown.textContent = `${listed.size} of ${rows.length} cells`;
}

// The filters are kept in the browser's history, so that they and the rows come back together.
function changeFilter() {
  const filters = { words: filter.value, state: state.value, chosen, inherited: inherited?.checked };
  history.replaceState({ ...history.state, filters }, "");
  applyFilter();
}

function restoreFilter() {
  const kept = history.state?.filters;
  if (kept) [filter.value, state.value, chosen] = [kept.words, kept.state, kept.chosen];
  if (kept && inherited) inherited.checked = kept.inherited;
  applyFilter();
}

function addressOf(cell) {
  return `#${new URLSearchParams(LABELS.map((key) => [key, cell[key]]))}`;
}

function cellAt({ hash }) {
  const asked = new URLSearchParams(hash.slice(1));
  return cells.find((each) => LABELS.every((key) => each[key] === asked.get(key)));
}

// The address alone decides which cell is open, so that a link can be sent, and Back closes it.
function followAddress() {
  const cell = cellAt(location);
  isLeaving = false;
  restoreFilter();
  if (!cell) return dialog.close();
  if (history.state?.isAfterList) return openCell(cell);
  // It was reached by a link from elsewhere, so the list is put before it.
  history.replaceState(history.state, "", location.href.split("#")[0]);
  visit(cell);
}

function visit(cell) {
  history.pushState({ ...history.state, isAfterList: true }, "", addressOf(cell));
  openedAt = performance.now();
  followAddress();
}

// Going back takes a moment, and doing it twice would leave the page.
function leave() {
  if (!isLeaving) history.back();
  isLeaving = true;
}

function sortBy(header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const { compare } = new Intl.Collator("en", { numeric: true });
  const keyed = rows.map(({ row }) => {
    const td = row.cells[header.cellIndex];
    return { row, isNumber: "sort" in td.dataset, key: td.dataset.sort ?? td.textContent };
  });
  const number = (key) => (Number.isNaN(+key) ? Infinity : +key);
  keyed.sort((a, b) => !a.key - !b.key || direction * (a.isNumber ? number(a.key) - number(b.key) : compare(a.key, b.key)));
  body.replaceChildren();
  body.append(...keyed.map(({ row }) => row));
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

// Set up a section that draws the chosen group. It stays hidden if there are no groups.
function chooser(id, groups, draw) {
  const section = document.getElementById(id), select = section.querySelector("select");
  if (!groups.length) return;
  select.append(...groups.map(([label]) => make("option", {}, label)));
  select.onchange = () => section.querySelector(".drawn").replaceChildren(draw(groups[select.selectedIndex][1]));
  select.onchange();
  section.hidden = false;
}

const timed = cells.filter((cell) => cell.p50);

chooser("tradeoff",
  grouped(timed.filter((cell) => typeof (cell.divergence ?? cell.error) === "number"), (cell) => `${cell.model} ${cell.shape}, ${cell.branch}`).filter(([, group]) => group.length > 1),
  (group) => {
    const ms = (cell) => cell.rank?.[0] ?? cell.p50;
    const mark = (cell) => (cell.states.includes("inaccurate") ? "✕" : cell.rank?.[1] ? "★" : "●");
    const ordered = [...group].sort((a, b) => ms(a) - ms(b));
    // Engines have only the KL divergence in common, since a server gives no logits.
    const [key, name] = group.every((cell) => cell.divergence !== null) ? ["divergence", "KL divergence"] : ["error", "rel_error"];
    const points = ordered.map((cell, index) => [ms(cell), Math.max(cell[key] ?? 0, SMALLEST_ERROR), `${index + 1}`, mark(cell)]);
    const best = ordered.filter((cell) => cell.rank?.[1]);
    return make("div", {},
      make("div", { class: "columns" },
        chart([{ points }], { label: "p50 ms", including: [0] }, { label: `${name}, from ${SMALLEST_ERROR}`, log: true }),
        table(["", "device", "runtime", "p50 ms", "MiB", name], ordered.map((cell, index) => [`${index + 1} ${mark(cell)}`, cell.device, cell.engine, ms(cell), cell.size, cell[key]]))),
      best.map((cell) => make("p", {}, `★ ${cell.device}: `, make("code", {}, cell.compiled))),
      group.some((cell) => cell.isUndecided) && make("p", {}, prose("Which is the fastest is undecided. Raise `budget_s` to tell.")));
  });

// Draw a line for each branch and kind of hardware along one size, with the other sizes fixed.
const alongSizes = timed.flatMap((cell) => Object.keys(cell.sizes).map((axis) => ({ cell, axis })));
chooser("scaling",
  grouped(alongSizes, ({ cell, axis }) => {
    const held = Object.entries(cell.sizes).filter(([name]) => name !== axis).map((pair) => `, ${pair.join(" ")}`);
    return `${[cell.model, cell.scenario].join(" ").trim()} on ${cell.device}: by ${axis}${held.join("")}`;
  }).filter(([, group]) => new Set(group.map(({ cell, axis }) => cell.sizes[axis])).size > 1),
  (group) => {
    const { axis } = group[0];
    const series = grouped(group.map(({ cell }) => cell), (cell) => `${cell.branch} ${cell.hardware}`).map(([, line]) => ({
      name: line[0].branch, line: true,
      points: line.map((cell) => [cell.sizes[axis], cell.p50]).sort((a, b) => a[0] - b[0]),
    })).sort((a, b) => (b.name === baseline) - (a.name === baseline));
    return chart(series, { label: axis, ticks: [...new Set(group.map(({ cell }) => cell.sizes[axis]))] }, { label: "p50 ms", including: [0] });
  });

if (suites.length) document.querySelector("#suites .drawn").append(intervals(suites, "% more time than the baseline"));

filter.oninput = state.onchange = changeFilter;
if (inherited) inherited.onchange = changeFilter;
chosenButton.onclick = () => {
  chosen = null;
  changeFilter();
};
for (const button of document.querySelectorAll("#table th button")) button.onclick = () => sortBy(button.parentNode);
for (const { row, cell } of rows) {
  row.onclick = (event) => event.detail < 2 && visit(cell);
  // Space opens it on release, or the release would press the dialog's Close button.
  row.onkeydown = (event) => {
    if (event.key === " " || event.key === "Enter") event.preventDefault();
    if (event.key === "Enter") visit(cell);
  };
  row.onkeyup = (event) => event.key === " " && visit(cell);
}
for (const link of document.querySelectorAll(".objections a")) {
  link.onclick = (event) => {
    event.preventDefault();
    if (event.detail < 2) visit(cellAt(link));
  };
}
for (const button of document.querySelectorAll("#grid button")) {
  button.onclick = () => {
    chosen = { model: button.dataset.model, device: button.dataset.device };
    changeFilter();
    document.getElementById("cells").scrollIntoView();
    rows[button.dataset.cell].row.focus();
  };
}
dialog.addEventListener("click", (event) => {
  // The second click of a double click on a row lands here.
  if (event.detail > 1 && performance.now() - openedAt < DOUBLE_CLICK_MS) {
    event.stopPropagation();
    return event.preventDefault();
  }
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const isOutside = event.clientX < left || event.clientX > right || event.clientY < top || event.clientY > bottom;
  if (event.target === dialog && isOutside) leave();
}, true);
dialog.oncancel = (event) => {
  event.preventDefault();
  leave();
};
window.onpopstate = followAddress;
followAddress();
