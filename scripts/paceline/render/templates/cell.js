// The dialog with one cell's details.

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
  const aside = make("p", { class: "aside" }, "A ratio compares calls that were made moments apart, so trust it over the two values, which pool all calls.");
  return part("Metrics", listed(true), aside, others && make("details", {}, make("summary", {}, "The metrics that neither gate nor got worse"), listed(false)));
}

function memoryPart({ sides }) {
  const series = sides.map((side) => ({ name: side.name, line: true, points: side.memory }));
  return part("Memory over calls", chart(series, { label: "calls since the warm-up, in the longest-lived process" }, { label: "kB gained", including: [0, 100] }));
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
    part("Samples over time", chart(overTime, { label: "% of the way through the measurement" }, { label: "ms" })),
  ];
}

function historyPart({ history: { runs, points, changes } }) {
  const shownPoints = points.length ? points : runs.map((run) => [run[0], run[3]]);
  const ticks = runs.map(([run]) => run).filter((run) => runs.length <= 12 || run % 10 === 0);
  const spans = changes.map(([before, after]) => [before, after]);
  const series = { line: true, points: shownPoints.map((point) => point.slice(0, 2)), intervals: points.filter((point) => point.every(Number.isFinite)), spans };
  return part("History on this hardware",
    shownPoints.length > 1 && chart([series], { label: "run", ticks }, points.length ? { label: "time over that of the first baseline, with each run's interval" } : { label: "p50 ms" }),
    changes.flatMap(([, , text, command]) => [make("p", {}, prose(text)), Boolean(command) && make("pre", {}, command)]),
    make("details", runs.length <= 5 ? { open: "" } : {}, make("summary", {}, "The runs"),
      table(["run", "measured (UTC)", "version, commit", "p50 ms", "ratio [interval]", "against", "result", "metrics"], [...runs].reverse())));
}

function meaningsIn(text) {
  return ["heat", "pairs"].filter((word) => new RegExp(`(?<![/\\w])${word}s?\\b`).test(text)).map((word) => `${word}: ${TERMS[word]}. `);
}

function streamPart({ stream }) {
  const series = stream.map(([name, first, later, count]) => ({
    name, line: true, marks: count <= 40,
    points: Array.from({ length: count }, (_, index) => [first + index * later, index + 1]),
  }));
  const said = stream.map(([name, first, later]) => `${name}: ${figure(first)} ms to the first token, then ${figure(later)} ms for each.`);
  return part("A typical answer, token by token",
    chart(series, { label: "ms since the request", including: [0] }, { label: "tokens received", including: [0] }),
    make("p", { class: "aside" }, said.join(" ")));
}

function stepPart({ sides }) {
  const phases = { forward_time: "forward", backward_time: "backward", optimizer_time: "optimiser" };
  return part("A training step", stacked(sides.map((side) => [side.name, Object.keys(phases).map((key) => side.noted[key])]), Object.values(phases)));
}

function scoresPart({ scores, predictions }) {
  return part("Task quality",
    intervals(scores, "change in the score; a drop counts outside the shaded band"),
    predictions.length > 0 && [make("p", {}, "The first predictions that changed. predictions.csv has more."), table(["line", "label", "before", "after"], predictions)]);
}

function openCell(cell) {
  const close = make("button", {}, "Close");
  close.onclick = (event) => event.detail < 2 && leave();
  const links = Object.entries(cell.links).filter(([name, href]) => href && name !== "trace").flatMap(([name, href]) => [make("a", { href }, name), "   "]);
  dialog.replaceChildren(make("div", {},
    make("h2", {}, cell.title),
    make("p", {}, cell.states.map((name) => make("span", { class: `state ${name}` }, `${SYMBOLS[name]} ${name}  `)), cell.ratio),
    make("p", { class: "aside" }, cell.states.map((name) => `${name}: ${MEANINGS[name]}. `), meaningsIn(cell.notes.flat().join(" "))),
    cell.notes.map(([label, text]) => make("p", {}, make("b", {}, `${label}: `), prose(text))),
    Boolean(cell.next) && [make("p", {}, `To ${cell.purpose}:`), make("pre", {}, cell.next)],
    make("div", { class: "columns" },
      cell.stream.length > 0 && streamPart(cell),
      cell.sides.some((side) => side.noted.backward_time) && stepPart(cell),
      cell.scores.length > 0 && scoresPart(cell)),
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
        make("p", { class: "aside" }, "These were timed in another run, with the profiler on, and are scaled down to fit into the p50.")),
      cell.differences.length > 0 && part("How it differs from the baseline", cell.differences.map((line) => make("p", {}, prose(line)))),
      cell.quality.length > 0 && part("Loss", table(["mode", "loss", "PyTorch", "perplexity"], cell.quality))),
    cell.history.runs.length > 0 && historyPart(cell),
    make("details", {}, make("summary", {}, "Recipe and packages"), table(["", ""], [...recipes[cell.recipe], ["compiled", cell.compiled]]))));
  dialog.prepend(close);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}
