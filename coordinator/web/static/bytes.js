// Where the bytes went, against the formula.

const MB = 2 ** 20;

function kindsFigure(lines) {
  const bars = (name, key, color) => ({
    type: "bar", orientation: "h", name, marker: { color }, y: lines.map((one) => plain(words(one.item))),
    x: lines.map((one) => (one[key] == null ? null : one[key] / MB)), text: lines.map((one) => size(one[key]) ?? ""),
    textposition: "outside", cliponaxis: false, constraintext: "none", textfont: { size: 11 }, hoverinfo: "skip",
  });
  const most = Math.max(...lines.flatMap((one) => [one.measured, one.formula ?? 0])) / MB;
  return {
    traces: lines.length ? [bars("measured", "measured", colour(0)), bars("formula", "formula", themed("idle"))] : [],
    x: { title: "MB", range: [0, 1.3 * most] }, y: { autorange: "reversed", type: "category", showgrid: false, ticksuffix: " " },
    height: 90 + 32 * lines.length, barmode: "group", hovermode: false,
  };
}

function running(rounds, key) {
  let total = 0;
  const totals = new Map(rounds.map((round) => [round, (total += round[key]) / MB]));
  return (round) => totals.get(round);
}

function growthFigure({ run, rounds }, height) {
  const traces = drawn([
    line("measured", rounds, running(rounds, "measured_bytes"), colour(0)),
    line("formula", rounds, running(rounds, "formula_bytes"), themed("idle"), { line: { dash: "dash" } }),
  ]);
  const y = { title: "MB so far", rangemode: "tozero", hoverformat: ",.4~r" };
  return { traces, x: roundAxis(run.rounds), y, height, ...phaseMarks(rounds) };
}

VIEWS.push({
  id: "bytes", title: "Bytes",
  build(root) {
    const kinds = card(root, "half", "By kind", "The formula prices models and losses only, uncompressed, even if a device holds them already.");
    const growth = card(root, "half", "Over the rounds", "Without joining and the final tests.");
    const ledger = card(root, "full", "Ledger", "Skipped: what the formula charges but did not travel. A round counts once it has ended. An MB is 1024² bytes.");
    return (picture, page) => {
      const { run } = picture;
      const lines = picture.ledger.filter((one) => one.measured || one.formula).sort((a, b) => b.measured - a.measured);
      const none = run.live ? "This appears when the devices have joined." : "No bytes were counted.";
      chart(kinds, lines, () => kindsFigure(lines), none);
      const height = innerWidth > 900 ? Math.max(260, 90 + 32 * lines.length) : 260;
      chart(growth, [roundsKey(picture), height], () => growthFigure(picture, height), whyNoRounds(run));
      whenChanged(ledger, [lines, none], () => {
        const keys = ["measured", "down", "up", "formula", "skipped"];
        const total = Object.fromEntries(keys.map((key) => [key, sum(lines.map((one) => one[key] ?? 0))]));
        const bytes = (key) => ({ title: key[0].toUpperCase() + key.slice(1), kind: "number", cell: (one) => size(one[key]) });
        const share = { title: "Share", kind: "number", cell: (one) => `${((100 * one.measured) / (total.measured || 1)).toFixed(2)}%` };
        const kind = { title: "Kind", cell: (one) => (one.item ? words(one.item) : h("strong", "total")) };
        const columns = [kind, bytes("measured"), share, ...keys.slice(1).map(bytes)];
        fill(ledger, lines.length ? [table(columns, [...lines, total]), h("div.row", csvButton(page, "ledger"))] : empty(none));
      });
    };
  },
});
