// Elements and words. Text only ever enters the page as text nodes and attribute values.

const VIEWS = []; // each: { id, title, only?: "live" | "comparison", build(root) -> draw(picture, page) }

function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

/** Runs `draw` only when `key` is not what it was last time, so that a selection or a hover survives. */
function whenChanged(element, key, draw) {
  const text = JSON.stringify(key);
  if (element.drawnFor !== text) draw();
  element.drawnFor = text;
}

function card(root, size, title, hint) {
  const body = h("div.body");
  root.appendChild(h(`section.card.${size}`, h("h2", title), hint && h("p.hint", hint), body));
  return body;
}

const empty = (...text) => h("p.empty", ...text);
const tile = (title, value, ...below) => h("div.tile", h("span.hint", title), h("b", value), ...below);
const hint = (...text) => h("p.hint", ...text);
const facts = (pairs) => h("dl.facts", pairs.map(([name, value]) => [h("dt", name), h("dd", value)]));

function meter(share) {
  const bar = h("i");
  bar.style.width = `${100 * Math.min(share, 1)}%`;
  return h("span.meter", bar);
}

const TONES = {
  working: "busy", ready: "good", joining: "warn", offline: "bad", missing: "warn", spent: "warn", unknown: "idle",
  gathering: "warn", training: "busy", scoring: "busy", pausing: "warn", paused: "warn", stopping: "warn",
  stopped: "idle", finished: "good", failed: "bad", interrupted: "bad",
};
const STATE_WORDS = { gathering: "waiting for devices", scoring: "testing", missing: "never seen", spent: "out of budget" };
const stateWord = (state) => STATE_WORDS[state] ?? state;
const pill = (state, ...before) => h(`span.pill.${TONES[state]}`, ...before, stateWord(state));

/** A column is { title, cell(row), kind?: "number" | "prose" }. A cell that gives nothing shows a dash. */
const heading = (column) => h(`th.${column.kind ?? "text"}`, { scope: "col" }, column.title);

function tableRows(columns, rows) {
  const cell = (column, row) => {
    const content = column.cell(row) ?? "";
    const td = content === "" ? h("td.blank.muted", "–") : h("td", content);
    td.classList.add(column.kind ?? "text");
    td.dataset.title = column.title;
    return td;
  };
  return rows.map((row) => h("tr", columns.map((column) => cell(column, row))));
}

function table(columns, rows, style = "stacks") {
  const head = h("thead", h("tr", columns.map(heading)));
  return h("div.scroll", h(`table.${style}`, head, h("tbody", tableRows(columns, rows))));
}

const known = (format) => (value, ...more) => (value == null ? null : format(value, ...more));
const count = known((value) => value.toLocaleString("en"));
const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const percent = known((value) => `${value.toFixed(1)}%`);
const words = (name) => name.replaceAll("_", " ");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clock = (time) => new Date(1000 * time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

const size = known((bytes) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power && value < 100 ? (value < 10 ? 2 : 1) : 0)}\u00a0${["B", "KB", "MB", "GB", "TB"][power]}`;
});

const duration = known((seconds) => {
  const whole = Math.round(seconds);
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (whole < 60) return `${seconds < 10 ? Number(seconds.toFixed(1)) : whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  const minutes = Math.round(whole / 60);
  if (minutes < 2880) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${Math.round(minutes / 1440)} days`;
});

/** By the server's clock, since a phone's may differ. A report has no present, and gives the date. */
const ago = known((time, page) => {
  if (!page.now) return clock(time);
  const seconds = Math.round(page.now() - time);
  return seconds < 3 ? "just now" : `${duration(seconds)} ago`;
});

function downloadButton(page, text, path) {
  return page.download && h("button.small", { onclick: () => page.download(path) }, text);
}

const csvButton = (page, name) => downloadButton(page, "Download CSV", `api/tables/${name}.csv`);
