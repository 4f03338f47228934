// Every device, with those in trouble first.

const DEVICES_PER_PAGE = 50;

function deviceColumns(page) {
  const number = (title, value, format) => ({ title, value, kind: "number", cell: (d) => format(value(d)) });
  const error = (d) => d.last_error && `round ${d.last_error_round}: ${d.last_error}`;
  const trouble = (d) => [error(d), d.flagged && `flagged: ${d.flagged}`].filter(Boolean).join("; ") || null;
  // Devices take turns at working, and must not change places for that.
  const urgency = (d) => Math.min(STATE_ORDER.indexOf(d.state), STATE_ORDER.indexOf("working"));
  return [
    { title: "Device", value: (d) => d.name, cell: (d) => d.name },
    { title: "State", value: urgency, cell: (d) => pill(d.state) },
    number("Last contact", (d) => d.last_contact, (time) => ago(time, page)),
    number("Cluster", (d) => d.cluster, count),
    number("Accuracy", (d) => d.accuracy, percent),
    number("Training time", (d) => d.training_seconds, duration),
    number("Memory", (d) => d.memory_mb, known((mb) => `${count(Math.round(mb))} MB`)),
    number("Temp.", (d) => d.celsius, known((celsius) => `${Math.round(celsius)} °C`)),
    number("Down", (d) => d.bytes_down, size),
    number("Up", (d) => d.bytes_up, size),
    { title: "Board", kind: "prose", value: (d) => d.board || null, cell: (d) => d.board },
    { title: "Last error", kind: "prose", value: trouble, cell: trouble },
  ];
}

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** What is unknown comes last, in either direction. */
function sortedBy(devices, value, direction) {
  const compare = (one, other) => (typeof one === "string" ? byName(one, other) : one - other);
  return devices.map((device) => [value(device), device]).sort(([one, a], [other, b]) => (
    (one == null) - (other == null) || (one != null && direction * compare(one, other)) || byName(a.name, b.name)
  )).map(([, device]) => device);
}

VIEWS.push({
  id: "devices", title: "Devices",
  build(root, page) {
    const body = card(root, "full", "Devices", "Time, memory and temperature are from each device's latest training. Simulated devices tell the memory of the process that they share.");
    const columns = deviceColumns(page);
    let [sorted, direction, first, wanted] = [1, 1, 0, ""];
    const anew = (change) => () => { first = 0; change?.(); page.draw(); };
    const search = h("input", { type: "search", placeholder: "Name, state, error…", ariaLabel: "Filter", oninput: anew() });
    const order = h(
      "select", { ariaLabel: "Order", onchange: anew(() => ([sorted, direction] = [order.selectedIndex, 1])) },
      columns.map(({ title }) => h("option", `By ${title.toLowerCase()}`)),
    );
    const headings = columns.map((column, position) => {
      const onclick = anew(() => ([sorted, direction] = [position, sorted === position ? -direction : 1]));
      return heading({ ...column, title: h("button", { onclick }, column.title) });
    });
    const turn = (text, pages) => h("button.small", { onclick: () => { first += pages * DEVICES_PER_PAGE; page.draw(); } }, text);
    const [rows, range, back, on] = [h("tbody"), h("span.hint"), turn("Previous", -1), turn("Next", 1)];
    fill(
      body,
      h("div.row.spaced", h("div.row", search, order), csvButton(page, "devices")),
      h("div.scroll", h("table.stacks", h("thead", h("tr", headings)), rows)),
      h("div.row.spaced", range, h("div.row", back, on)),
    );
    return ({ devices }) => {
      if (page.argument !== wanted) search.value = wanted = page.argument;
      const text = search.value.trim().toLowerCase();
      const matches = (d) => [d.name, stateWord(d.state), d.board, d.last_error, d.flagged].join("\n").toLowerCase().includes(text);
      const found = sortedBy(devices.filter(matches), columns[sorted].value, direction);
      if (first >= found.length) first = 0;
      const shown = found.slice(first, first + DEVICES_PER_PAGE);
      const next = tableRows(columns, shown);
      whenChanged(rows, next.map((row) => row.textContent), () => fill(rows, next));
      headings.forEach((th, at) => (th.ariaSort = at !== sorted ? null : direction > 0 ? "ascending" : "descending"));
      order.selectedIndex = sorted;
      const none = devices.length ? "No device matches." : "No device has said hello yet.";
      fill(range, shown.length ? `${count(first + 1)}–${count(first + shown.length)} of ${count(found.length)}` : none);
      back.hidden = on.hidden = found.length <= DEVICES_PER_PAGE;
      [back.disabled, on.disabled] = [!first, first + shown.length >= found.length];
    };
  },
});
