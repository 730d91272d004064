const { cells, recipes, baseline } = JSON.parse(document.getElementById("data").textContent);
const [filter, state, shown, dialog] = ["filter", "state", "shown", "details"].map((id) => document.getElementById(id));
const body = document.querySelector("#table tbody");
const rows = [...body.rows].map((row) => ({
  row,
  cell: cells[row.dataset.cell],
  words: [...row.cells].map((td) => td.textContent).join(" ").toLowerCase(),
}));
const SMALLEST_ERROR = 1e-8;

const [chosenButton, inherited] = ["chosen", "inherited"].map((id) => document.getElementById(id));
const LABELS = ["model", "shape", "device", "branch"];
let chosen = null, isOpenedHere = false;

// A row must pass all of the typed words, the result and the choice in the grid, which is exact.
function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const matching = rows.filter(({ cell, words: own }) =>
    (!chosen || (cell.model === chosen.model && cell.device === chosen.device))
    && words.every((word) => own.includes(word)) && (!state.value || cell.states.includes(state.value)));
  // The baseline's own faults stay folded away, unless they are asked for or are all that there is.
  const own = matching.filter(({ cell }) => !cell.isInherited);
  const listed = new Set(inherited?.checked || !own.length ? matching : own);
  for (const entry of rows) entry.row.style.display = listed.has(entry) ? "" : "none";
  chosenButton.hidden = !chosen;
  chosenButton.textContent = chosen ? `${chosen.model} on ${chosen.device} ✕` : "";
  shown.textContent = `${listed.size} of ${rows.length} cells`;
}

function addressOf(cell) {
  return `#${new URLSearchParams(LABELS.map((key) => [key, cell[key]]))}`;
}

// The address alone decides which cell is open, so that a link can be sent, and Back closes it.
function followAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const cell = cells.find((each) => LABELS.every((key) => each[key] === asked.get(key)));
  if (cell) openCell(cell);
  else dialog.close();
}

function visit(cell) {
  history.pushState(null, "", addressOf(cell));
  isOpenedHere = true;
  followAddress();
}

function leave() {
  if (isOpenedHere) return history.back();
  history.replaceState(null, "", location.href.split("#")[0]);
  followAddress();
}

function traceLink(cell) {
  const name = `${LABELS.map((key) => cell[key]).join("-").replace(/[^\w.]+/g, "-")}.trace.json`;
  const link = make("a", { href: cell.links.trace, download: `${name}.gz` }, "Download the trace");
  if (cell.trace) link.onclick = async (event) => {
    event.preventDefault();
    const packed = new Blob([Uint8Array.from(atob(cell.trace), (letter) => letter.charCodeAt(0))]);
    const trace = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).blob();
    make("a", { href: URL.createObjectURL(trace), download: name }).click();
  };
  return make("p", {}, link, make("span", { class: "aside" }, ", then go to ui.perfetto.dev, choose Open trace file, and pick it. Perfetto reads it in your browser."));
}

function changesPart({ changes, medians }) {
  const total = changes.reduce((sum, row) => sum + row.at(-1), 0);
  return part("What changed, by operator",
    table(["operator", "calls before", "after", "change ms", ""], withBars(changes, (ms) => (ms > 0 ? "slower" : "faster")), "operators"),
    make("p", { class: "aside" }, `These add up to ${figure(total)} ms, which is what the ratio makes of the baseline's ${figure(medians[0])} ms.`));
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
    .map(([name, verdict, ...rest]) => [name, make("span", { class: `state ${verdict}` }, verdict), ...rest.slice(0, -1)]), "metrics");
  const others = metrics.some((row) => !row.at(-1));
  const aside = make("p", { class: "aside" }, "A ratio compares neighbouring calls or process pairs. The values here pool the heat, and the figures above only its timed whole calls, so they can differ a little.");
  return part("Metrics", listed(true), aside, others && make("details", {}, make("summary", {}, "The metrics that neither gate nor got worse"), listed(false)));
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

function historyPart({ history: { runs, points, changes } }) {
  const shownPoints = points.length ? points : runs.map((run) => [run[0], run[3]]);
  const ticks = runs.map(([run]) => run).filter((run) => runs.length <= 12 || run % 10 === 0);
  const spans = changes.map(([before, after]) => [before, after]);
  const series = { line: true, points: shownPoints.map((point) => point.slice(0, 2)), intervals: points.filter((point) => point.every(Number.isFinite)), spans };
  return part("History on this hardware",
    shownPoints.length > 1 && chart([series], { label: "run", ticks }, points.length ? { label: "time over that of the first baseline, with each run's interval" } : { label: "p50 ms" }),
    changes.flatMap(([, , text, command]) => [make("p", {}, text), Boolean(command) && make("pre", {}, command)]),
    make("details", runs.length <= 5 ? { open: "" } : {}, make("summary", {}, "The runs"),
      table(["run", "measured (UTC)", "version, commit", "p50 ms", "ratio [interval]", "against", "result", "metrics"], [...runs].reverse())));
}

function openCell(cell) {
  const close = make("button", {}, "Close");
  close.onclick = leave;
  const links = Object.entries(cell.links).filter(([name, href]) => href && name !== "trace").flatMap(([name, href]) => [make("a", { href }, name), "   "]);
  dialog.replaceChildren(make("div", {},
    make("h2", {}, cell.title),
    make("p", {}, cell.states.map((name) => make("span", { class: `state ${name}` }, `${SYMBOLS[name]} ${name}  `)), cell.ratio),
    cell.notes.map(([label, text]) => make("p", {}, make("b", {}, `${label}: `), text)),
    Boolean(cell.next) && make("pre", {}, cell.next),
    make("dl", { class: "figures" }, cell.figures.map(([label, value]) => make("div", {}, make("dt", {}, label), make("dd", {}, figure(value))))),
    Boolean(cell.links.trace) && traceLink(cell),
    make("p", {}, links),
    cell.metrics.length > 0 && metricsPart(cell),
    make("div", { class: "columns" },
      cell.sides.length > 0 && latencyParts(cell),
      cell.sides.some((side) => side.memory.length) && memoryPart(cell),
      cell.changes.length > 0 && changesPart(cell),
      cell.operators.length > 0 && part("Where its time goes",
        table(["operator", "calls", "self ms", ""], withBars(cell.operators, () => "series1"), "operators"),
        make("p", { class: "aside" }, "These were timed in another run, with the profiler on, so they need not add up to the p50.")),
      cell.differences.length > 0 && part("How it differs from the baseline", cell.differences.map((line) => make("p", {}, line))),
      cell.quality.length > 0 && part("Loss", table(["mode", "loss", "PyTorch", "perplexity"], cell.quality))),
    cell.history.runs.length > 0 && historyPart(cell),
    make("details", {}, make("summary", {}, "Recipe and packages"), table(["", ""], [...recipes[cell.recipe], ["compiled", cell.compiled]]))));
  dialog.prepend(close);
  if (!dialog.open) dialog.showModal();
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

filter.oninput = state.onchange = applyFilter;
if (inherited) inherited.onchange = applyFilter;
chosenButton.onclick = () => {
  chosen = null;
  applyFilter();
};
for (const button of document.querySelectorAll("#table th button")) button.onclick = () => sortBy(button.parentNode);
for (const { row, cell } of rows) {
  row.onclick = () => visit(cell);
  row.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    visit(cell);
  };
}
for (const button of document.querySelectorAll("#grid button")) {
  button.onclick = () => {
    chosen = button.dataset;
    applyFilter();
    document.getElementById("cells").scrollIntoView();
  };
}
dialog.onclick = (event) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const isOutside = event.clientX < left || event.clientX > right || event.clientY < top || event.clientY > bottom;
  if (event.target === dialog && isOutside) leave();
};
dialog.oncancel = (event) => {
  event.preventDefault();
  leave();
};
window.onhashchange = followAddress;
applyFilter();
followAddress();
