const { cells, recipes, baseline } = JSON.parse(document.getElementById("data").textContent);
const [filter, state, shown, dialog] = ["filter", "state", "shown", "details"].map((id) => document.getElementById(id));
const body = document.querySelector("#table tbody");
const rows = [...body.rows].map((row) => ({
  row,
  cell: cells[row.dataset.cell],
  words: [...row.cells].map((td) => td.textContent).join(" ").toLowerCase(),
}));
const SMALLEST_ERROR = 1e-8;

// A choice in the grid matches exactly, while typed words match any part of a row.
function applyFilter(exact) {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const entry of rows) {
    const { model, device, states } = entry.cell;
    const matches = exact ? model === exact.model && device === exact.device : words.every((word) => entry.words.includes(word));
    entry.row.style.display = matches && (!state.value || states.includes(state.value)) ? "" : "none";
  }
  shown.textContent = `${rows.filter((entry) => !entry.row.style.display).length} of ${rows.length} cells`;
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

function part(title, ...content) {
  return make("div", {}, make("h3", {}, title), ...content);
}

function withBars(entries, kindOf) {
  const largest = Math.max(...entries.map((entry) => Math.abs(entry.at(-1)))) || 1;
  const bar = (value) => make("span", { class: `bar ${kindOf(value)}`, style: `width:${(5 * Math.abs(value)) / largest}rem` });
  return entries.map((entry) => [...entry, bar(entry.at(-1))]);
}

function metricsPart({ metrics }) {
  const header = ["metric", "verdict", "baseline", "branch", "", "ratio [interval]", "gated at"];
  const listed = (isShown) => table(header, metrics.filter((row) => row.at(-1) === isShown)
    .map(([name, verdict, ...rest]) => [name, make("span", { class: `state ${verdict}` }, verdict), ...rest.slice(0, -1)]));
  const others = metrics.some((row) => !row.at(-1));
  return part("Metrics", listed(true), others && make("details", {}, make("summary", {}, "The metrics that neither gate nor got worse"), listed(false)));
}

function memoryPart({ sides }) {
  const series = sides.map((side) => ({ name: side.name, line: true, points: side.memory }));
  return part("Memory over calls", chart(series, { label: "calls since the warm-up, in the longest-lived worker" }, { label: "kB gained", including: [0, 100] }));
}

function latencyParts({ sides, isLoaded }) {
  const along = (values, step) => values.map((value, index) => [step(index, values.length - 1 || 1), value]);
  const spread = sides.map((side) => ({
    name: side.name, line: true, marks: false,
    points: along(side.quantiles, (index, last) => Math.min(99, (100 * index) / last)).map(([share, ms]) => [ms, share]),
  }));
  const overTime = sides.map((side) => ({ name: side.name, points: along(side.times, (index, last) => (100 * index) / last) }));
  return [
    part(isLoaded ? "Latency distribution under load" : "Latency distribution", chart(spread, { label: "ms" }, { label: "% of samples at or below" })),
    part("Samples over time", chart(overTime, { label: "% of the way through the heat" }, { label: "ms" })),
  ];
}

function historyPart({ history }) {
  const byRatio = history.every((run) => run[3] !== null);
  const points = history.map((run, index) => [index + 1, run[byRatio ? 3 : 2]]);
  const ticks = points.map(([run]) => run).filter((run) => history.length <= 10 || run % 5 === 0);
  const runs = history.map(([when, ...rest], index) => [index + 1, when.replace("T", " "), ...rest]).reverse();
  return part("History on this hardware",
    history.length > 1 && chart([{ line: true, points }], { label: "run", ticks }, byRatio ? { label: "ratio", including: [1] } : { label: "p50 ms" }),
    table(["run", "measured (UTC)", "version, commit", "p50 ms", "ratio", "against", "result", "metrics"], runs));
}

function openCell(cell) {
  const close = make("button", {}, "Close");
  close.onclick = () => dialog.close();
  const links = Object.entries(cell.links).filter(([, href]) => href).flatMap(([name, href]) => [make("a", { href }, name), "   "]);
  dialog.replaceChildren(make("div", {},
    make("h2", {}, cell.title),
    make("p", {}, cell.states.map((name) => make("span", { class: `state ${name}` }, `${SYMBOLS[name]} ${name}  `)), cell.ratio),
    cell.notes.map(([label, text]) => make("p", {}, make("b", {}, `${label}: `), text)),
    make("dl", { class: "figures" }, cell.figures.map(([label, value]) => make("div", {}, make("dt", {}, label), make("dd", {}, figure(value))))),
    make("p", {}, links, Boolean(cell.links.trace) && make("span", { class: "aside" }, "The trace opens in Perfetto.")),
    cell.metrics.length > 0 && metricsPart(cell),
    make("div", { class: "columns" },
      cell.sides.length > 0 && latencyParts(cell),
      cell.sides.some((side) => side.memory.length) && memoryPart(cell),
      cell.changes.length > 0 && part("What changed, by operator",
        table(["operator", "calls before", "after", "change ms", ""], withBars(cell.changes, (ms) => (ms > 0 ? "slower" : "faster")))),
      cell.operators.length > 0 && part("Where its time goes",
        table(["operator", "calls", "self ms", ""], withBars(cell.operators, () => "series1"))),
      cell.differences.length > 0 && part("How it differs from the baseline", cell.differences.map((line) => make("p", {}, line))),
      cell.quality.length > 0 && part("Loss", table(["mode", "loss", "PyTorch", "perplexity"], cell.quality))),
    cell.history.length > 0 && historyPart(cell),
    make("details", {}, make("summary", {}, "Recipe and packages"), table(["", ""], [...recipes[cell.recipe], ["compiled", cell.compiled]]))));
  dialog.prepend(close);
  dialog.showModal();
  dialog.scrollTop = 0;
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
  grouped(timed.filter((cell) => typeof cell.error === "number"), (cell) => `${cell.model} ${cell.shape}, ${cell.branch}`).filter(([, group]) => group.length > 1),
  (group) => {
    const ms = (cell) => cell.rank?.[0] ?? cell.p50;
    const mark = (cell) => (cell.states.includes("inaccurate") ? "✕" : cell.rank?.[1] ? "★" : "●");
    const ordered = [...group].sort((a, b) => ms(a) - ms(b));
    const points = ordered.map((cell, index) => [ms(cell), Math.max(cell.error, SMALLEST_ERROR), `${index + 1}`, mark(cell)]);
    const best = ordered.filter((cell) => cell.rank?.[1]);
    return make("div", {},
      make("div", { class: "columns" },
        chart([{ points }], { label: "p50 ms", including: [0] }, { label: `rel_error, from ${SMALLEST_ERROR}`, log: true }),
        table(["", "device", "p50 ms", "rel_error"], ordered.map((cell, index) => [`${index + 1} ${mark(cell)}`, cell.device, ms(cell), cell.error]))),
      best.map((cell) => make("p", {}, `★ ${cell.device}: `, make("code", {}, cell.compiled))));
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

filter.oninput = state.onchange = () => applyFilter();
for (const button of document.querySelectorAll("#table th button")) button.onclick = () => sortBy(button.parentNode);
for (const { row, cell } of rows) {
  row.onclick = () => openCell(cell);
  row.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    openCell(cell);
  };
}
for (const button of document.querySelectorAll("#grid button")) {
  button.onclick = () => {
    [filter.value, state.value] = [`${button.dataset.model} ${button.dataset.device}`, ""];
    applyFilter(button.dataset);
    document.getElementById("cells").scrollIntoView();
  };
}
dialog.onclick = (event) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const isOutside = event.clientX < left || event.clientX > right || event.clientY < top || event.clientY > bottom;
  if (event.target === dialog && isOutside) dialog.close();
};
applyFilter();
