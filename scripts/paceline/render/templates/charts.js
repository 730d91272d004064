"use strict";
const SVG_TAGS = new Set(["svg", "line", "polyline", "rect", "circle", "text"]);
const MARKS = ["○", "●", "△", "■"];
const DASHES = ["5 3", "", "2 2", "8 3 2 3"];

// Children become text nodes, so that no name is ever read as markup.
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return node;
}

// Our sentences have keys and commands in backticks.
function prose(text) {
  return text.split(/(?<!`)`([^`\r\n]+)`(?!`)/).map((part, index) => (index % 2 ? make("code", {}, part) : part));
}

function figure(value) {
  if (typeof value !== "number") return value ?? "";
  if (value !== 0 && Math.abs(value) < 0.001) return value.toExponential(1);
  return Math.abs(value) >= 1000 ? Math.round(value).toLocaleString("en") : `${+value.toPrecision(4)}`;
}

function table(header, rows, look = "") {
  const kind = (column) => ({ class: typeof rows[0]?.[column] === "number" ? "number" : "" });
  const cells = (tag, values) =>
    make("tr", {}, values.map((v, i) => make(tag, kind(i), v instanceof Node ? v : figure(v))));
  return make("div", { class: "scroll" }, make("table", { class: look }, cells("th", header), rows.map((row) => cells("td", row))));
}

function scale(values, axis, from, to) {
  const warp = axis.log ? Math.log10 : (value) => value;
  const warped = [...values, ...(axis.including ?? [])].map(warp);
  let low = Math.min(...warped), high = Math.max(...warped);
  const margin = (high - low) * 0.06 || Math.abs(high) * 0.05 || 1;
  [low, high] = [low === 0 && !axis.log ? 0 : low - margin, high + margin];
  const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = axis.log ? Math.ceil(rough) : power * [1, 2, 5, 10].find((n) => n * power >= rough);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(axis.log ? 10 ** (n * step) : n * step);
  const at = (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
  return { at, ticks: spaced(axis.ticks ?? (ticks.length ? ticks : [values[0]]), at, to > from) };
}

// Leave out each tick whose label would touch the one before, or say the same.
function spaced(ticks, at, isAcross) {
  const size = (tick) => (isAcross ? 7 * figure(tick).length + 6 : 14), kept = [];
  for (const tick of [...ticks].sort((a, b) => a - b)) {
    const last = kept.at(-1);
    if (!kept.length || (figure(tick) !== figure(last) && Math.abs(at(tick) - at(last)) >= (size(tick) + size(last)) / 2)) kept.push(tick);
  }
  return kept;
}

// Each row has a name, a state, an interval of [low, value, high], a band to shade, and perhaps dots.
function intervals(rows, label) {
  const [width, line, side] = [480, 40, 14], height = line * rows.length + 34;
  const known = (row) => [row.interval[1], ...row.band, ...(row.dots ?? [])];
  const reach = 3 * Math.max(...rows.flatMap(known).map(Math.abs));
  const ends = (row) => row.interval.map((value) => Math.min(Math.max(Number.isFinite(value) ? value : reach, -reach), reach));
  const x = scale(rows.flatMap((row) => [...known(row), ...ends(row)]), { including: [0] }, side, width - side);
  const drawRow = (row, index) => {
    const y = line * index + 26, [low, value, high] = ends(row).map(x.at), [from, to] = row.band.map(x.at);
    return [
      make("text", { x: 0, y: y - 14 }, row.name),
      make("rect", { x: from, width: to - from, y: y - 9, height: 18, class: "band" }),
      make("line", { x1: x.at(0), x2: x.at(0), y1: y - 9, y2: y + 9, class: "zero" }),
      (row.dots ?? []).map((dot) => make("circle", { cx: x.at(dot), cy: y, r: 2.5, class: "dot" })),
      make("line", { x1: low, x2: high, y1: y, y2: y, class: `whole ${row.state}` }),
      make("circle", { cx: value, cy: y, r: 5, class: `whole ${row.state}` }),
    ];
  };
  return make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label, class: "intervals" },
    rows.map(drawRow),
    x.ticks.map((tick) => make("text", { x: x.at(tick), y: height - 22, "text-anchor": "middle", class: "tick" }, figure(tick))),
    make("text", { x: width / 2, y: height - 4, "text-anchor": "middle", class: "tick" }, label));
}

// Each row is a name and the milliseconds of its parts.
function stacked(rows, parts) {
  const sum = (values) => values.reduce((a, b) => a + b, 0), longest = Math.max(...rows.map(([, values]) => sum(values)));
  return make("div", { class: "stacked" }, rows.map(([name, values]) => [
    make("p", {}, `${name}: `, values.map((ms, index) => make("span", { class: `series${index}` }, `${parts[index]} ${figure(ms)} ms  `))),
    make("div", {}, values.map((ms, index) => make("span", { class: `bar series${index}`, style: `width:${(99 * ms) / longest}%` }))),
  ]));
}

// One very wide interval would flatten the whole chart, so none is drawn further than this.
function nearTo(value, end) {
  return Math.min(Math.max(end, value / 1.25), value * 1.25);
}

// A series has a name and points of [x, y, label, mark], and may be a line. Each gets its own dashes and marks.
// It may have intervals of [x, y, low, high], and spans of [x, x] to shade.
function chart(series, xAxis, yAxis) {
  const [width, height, left, bottom] = [480, 230, 56, 38];
  const points = series.flatMap((one) => one.points);
  const x = scale(points.map((p) => p[0]), xAxis, left, width - 10);
  const y = scale([...points.map((p) => p[1]), ...series.flatMap((one) => one.intervals ?? []).flatMap((p) => p.slice(2).map((end) => nearTo(p[1], end)))], yAxis, height - bottom, 18);
  const text = (px, py, anchor, words, kind = "tick") =>
    make("text", { x: px, y: py, "text-anchor": anchor, class: kind }, words);
  const drawn = make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yAxis.label} by ${xAxis.label}` },
    y.ticks.flatMap((tick) => [
      make("line", { x1: left, x2: width - 10, y1: y.at(tick), y2: y.at(tick), class: "rule" }),
      text(left - 6, y.at(tick) + 4, "end", figure(tick)),
    ]),
    x.ticks.map((tick) => text(x.at(tick), height - bottom + 15, "middle", figure(tick))),
    text((width + left) / 2, height - 4, "middle", xAxis.label),
    text(0, 9, "start", yAxis.label));
  const style = (index) => (series.length === 1 ? 1 : index % MARKS.length);
  const labelled = [];
  series.forEach((one, index) => {
    const kind = `series${style(index)}`;
    for (const [before, after] of one.spans ?? []) {
      const start = Math.max(x.at(before), left);
      drawn.append(make("rect", { x: start, width: x.at(after) - start, y: 18, height: height - bottom - 18, class: "change" }));
    }
    for (const [px, py, ...ends] of one.intervals ?? []) {
      const [low, high] = ends.map((end) => y.at(nearTo(py, end)));
      drawn.append(make("line", { x1: x.at(px), x2: x.at(px), y1: low, y2: high, class: "interval" }));
    }
    if (one.line) {
      const path = one.points.map((p) => `${x.at(p[0])},${y.at(p[1])}`).join(" ");
      drawn.append(make("polyline", { points: path, fill: "none", stroke: "currentColor", "stroke-width": 2, "stroke-dasharray": DASHES[style(index)], class: kind }));
    }
    for (const [px, py, label, mark] of one.marks === false ? [] : one.points) {
      const [markX, markY] = [x.at(px), y.at(py) + 4];
      drawn.append(text(markX, markY, "middle", mark ?? MARKS[style(index)], kind));
      if (!label) continue;
      // Put the label by its mark, to the right of any other labels in the same spot.
      const crowd = labelled.filter(([ox, oy]) => Math.abs(ox - markX) < 10 && Math.abs(oy - markY) < 10);
      labelled.push([markX, markY]);
      drawn.append(text(markX + 11 * crowd.length, markY - 10, "middle", label, ""));
    }
  });
  const key = (one, index) => (one.marks === false ? (DASHES[style(index)] ? "╌╌" : "──") : MARKS[style(index)]);
  const legend = series.map((one, index) => make("span", { class: `series${style(index)}` }, `${key(one, index)} ${one.name}`));
  return make("div", {}, drawn, series.length > 1 && make("p", { class: "legend" }, legend));
}
