// At a glance: how far the run is, whether the model improves, and which boards are alive.

const MOST_NAMED_IN_THE_MAP = 60;
const MOST_NOTES = 5;
const STATE_ORDER = ["offline", "missing", "spent", "joining", "working", "ready", "finished", "unknown"];

function progressTile(run, rounds) {
  const underWay = run.live && run.state !== "paused" && run.state !== "gathering" && run.state !== "scoring";
  const spent = rounds.length ? `${duration(sum(rounds.map((round) => round.seconds)))} of rounds` : "";
  const left = run.seconds_left == null ? "" : `about ${duration(Math.ceil(run.seconds_left))} left`;
  const detail = run.state === "scoring" ? "fine-tuning and testing" : run.live ? left : spent;
  const parts = [run.state === "scoring" || run.state === "finished" ? "" : run.phase, detail].filter(Boolean);
  return tile(
    "Rounds done", `${count(run.rounds_completed)} / ${count(run.rounds)}`,
    meter(run.rounds ? run.rounds_completed / run.rounds : 0),
    hint(parts.join(" · ") || (underWay ? "timing the first round" : run.live ? "not started" : "")),
    run.rounds_asked > run.rounds && hint(`the budget fits ${count(run.rounds)} of the ${count(run.rounds_asked)} asked for`),
  );
}

function accuracyTile(run) {
  const spread = run.result?.accuracy ?? run.accuracy;
  if (!spread) return tile("Accuracy", "–", hint(run.state === "finished" ? "not measured" : "not measured yet"));
  const title = run.result ? "Final accuracy" : "Accuracy, latest round";
  return spreadTile(run.scored_on === "test windows" ? title : `${title}, on ${run.scored_on}`, spread);
}

function spreadTile(title, spread) {
  return tile(
    title, percent(spread.mean),
    hint(`± ${spread.std.toFixed(1)} over ${plural(spread.devices, "device")}`),
    hint(`worst: ${spread.worst_device}, ${percent(spread.worst)}`),
  );
}

function devicesTile(run) {
  const { working = 0, ready = 0, finished = 0, offline = 0, missing = 0, spent = 0 } = run.device_states;
  const all = Math.max(sum(Object.values(run.device_states)), run.devices_wanted);
  const trouble = Object.entries({ offline, missing, spent }).filter(([, n]) => n).map(([state, n]) => `${count(n)} ${stateWord(state)}`);
  const below = trouble.length ? h("p.hint", h("span.toned.bad", trouble.join(", "))) : null;
  if (run.state === "finished") return tile("Devices finished", `${count(finished)} / ${count(all)}`, below);
  if (!run.live) return tile("Devices", count(all), below, hint("no coordinator is asking them"));
  const doing = run.state === "gathering" ? `training starts with ${count(run.devices_wanted)}` : `${count(working)} at work`;
  return tile("Devices online", `${count(working + ready)} / ${count(all)}`, below, hint(doing));
}

function accuracyFigure({ run, rounds }, width) {
  const of = (read) => (round) => round.accuracy && read(round.accuracy);
  const edge = { mode: "lines", line: { width: 0 }, hoverinfo: "skip", legendgroup: "spread" };
  const scored = rounds.filter((round) => round.accuracy);
  const traces = drawn([
    line("", rounds, of((a) => Math.max(a.mean - a.std, 0)), colour(0), { ...edge, showlegend: false }),
    line("± 1 s.d.", rounds, of((a) => Math.min(a.mean + a.std, 100)), colour(0), {
      ...edge, fill: "tonexty", fillcolor: `${colour(0)}2b`, legendrank: 2,
    }),
    line("mean", rounds, of((a) => a.mean), colour(0), { hovertemplate: "%{y:.1f}%", legendrank: 1 }),
    line("worst device", rounds, of((a) => a.worst), colour(1), {
      line: { width: 1.3 }, text: scored.map((round) => plain(round.accuracy.worst_device)),
      hovertemplate: "%{y:.1f}% (%{text})",
    }),
  ]);
  const final = traces.length && run.result;
  if (final) {
    traces.push({
      name: "final", x: [run.rounds + 1], y: [final.accuracy.mean], mode: "markers", hovertemplate: "%{y:.1f}%",
      marker: { color: colour(2), size: 11, symbol: "diamond" }, cliponaxis: false,
    });
  }
  const y = percentAxis(110);
  return { traces, x: roundAxis(run.rounds + (final ? 1 : 0)), y, height: 320, ...phaseMarks(rounds, (width - 60) / run.rounds) };
}

function lossFigure({ run, rounds }) {
  const most = Math.max(0, ...rounds.map((round) => round.clusters.length));
  const clusters = most > PALETTE.length ? 1 : most; // too many to tell apart: their mean
  const shared = (round) => (clusters > 1 && round.clusters.length > 1 ? null : round.loss);
  const traces = [line(clusters < most ? "mean of the clusters" : "shared model", rounds, shared, clusters > 1 ? themed("idle") : colour(0))];
  for (let at = 0; clusters > 1 && at < clusters; at++) {
    const loss = (round) => (round.clusters.length > 1 ? round.clusters[at]?.loss : null);
    traces.push(line(`cluster ${at}`, rounds, loss, colour(at)));
  }
  return { traces: drawn(traces), x: roundAxis(run.rounds), y: { rangemode: "tozero", hoverformat: ".4f" }, height: 240 };
}

function drawFleet(body, { run, devices }) {
  whenChanged(body, devices.map((device) => device.name + device.state), () => {
    if (!devices.length) return fill(body, empty("No device has said hello yet."));
    const dense = devices.length > MOST_NAMED_IN_THE_MAP;
    const square = ({ name, state }) => h(
      `a.${TONES[state]}`,
      { href: `#devices/${name}`, title: `${name}: ${stateWord(state)}`, tabIndex: dense ? -1 : 0 },
      !dense && name,
    );
    const states = STATE_ORDER.filter((state) => run.device_states[state]);
    fill(
      body,
      h("div.row", states.map((state) => pill(state, `${count(run.device_states[state])} `))),
      h(dense ? "div.fleet.dense" : "div.fleet", devices.map(square)),
    );
  });
}

function drawAttention(body, { run, devices }, page) {
  const note = (tone, who, text) => h("li", h(`strong.toned.${tone}`, who), " ", text);
  const heard = (device) => (device.last_contact ? `, last heard ${ago(device.last_contact, page)}` : "");
  const having = (test, tone, text) => devices.filter(test).map((device) => () => note(tone, device.name, text(device)));
  const failedJustNow = (d) => d.last_error && d.last_error_round >= run.rounds_completed && !["offline", "joining", "spent"].includes(d.state);
  const notes = [
    ...having((d) => d.state === "offline", "bad", (d) => `is offline${heard(d)}`),
    ...having((d) => d.state === "joining" && d.last_error, "warn", (d) => `has not joined: ${d.last_error}`),
    ...having(failedJustNow, "warn", (d) => `failed in round ${d.last_error_round}: ${d.last_error}`),
    ...having((d) => d.state === "spent", "warn", () => "has spent its device_budget"),
    ...having((d) => d.state === "missing", "warn", () => "has never been seen"),
    ...having((d) => d.flagged, "warn", (d) => `is flagged: ${d.flagged}`),
  ];
  const more = notes.length > MOST_NOTES && hint(`and ${count(notes.length - MOST_NOTES)} more, under Devices`);
  const warnings = run.warnings.slice(-3).reverse().map(({ time, text }) => h("li.hint", `${ago(time, page)}: ${text}`));
  const next = h(
    "div.body",
    devices.length > 0 && h("h3", "Needs attention"),
    notes.length ? h("ul.notes", notes.slice(0, MOST_NOTES).map((make) => make())) : devices.length > 0 && hint("No device is in trouble."),
    more, warnings.length > 0 && [h("h3", "Latest warnings"), h("ul.notes", warnings)],
  );
  whenChanged(body, next.textContent, () => fill(body, ...next.childNodes));
}

VIEWS.push({
  id: "overview", title: "Overview",
  build(root) {
    const tiles = root.appendChild(h("div.tiles"));
    const accuracy = card(root, "wide", "Accuracy", "Each round's devices test the model that they receive, before they train it.");
    const fleet = card(root, "narrow", "Fleet");
    const [map, attention] = [fleet.appendChild(h("div.body")), fleet.appendChild(h("div.body"))];
    const loss = card(root, "half", "Training loss");
    const growth = card(root, "half", "Bytes of the rounds");
    return (picture, page) => {
      const { run, rounds } = picture;
      const bytes = tile("Bytes on the wire", size(run.measured_bytes), hint(`the formula charges ${size(run.formula_bytes)}`));
      fill(tiles, progressTile(run, rounds), accuracyTile(run), devicesTile(run), bytes);
      const none = (text) => (rounds.length ? text : whyNoRounds(run));
      const untold = run.recipe.secure_aggregation ? "Under secure aggregation, devices tell no accuracy until the end." : "No device told its accuracy in these rounds.";
      chart(accuracy, roundsKey(picture), (width) => accuracyFigure(picture, width), none(untold));
      chart(loss, roundsKey(picture), () => lossFigure(picture), none("This strategy notes no loss."));
      chart(growth, roundsKey(picture), () => growthFigure(picture, 240), whyNoRounds(run));
      drawFleet(map, picture);
      drawAttention(attention, picture, page);
    };
  },
});
