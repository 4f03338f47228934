// The models: who shares each, how sparse its layers are, and how each round chose it.

const MOST_MEMBERS_NAMED = 40;

function drawMembers(body, { run, devices, clusters }, page) {
  const membersOf = (at) => devices.filter((d) => (clusters.length > 1 ? d.cluster === at : d.train_records != null));
  const key = [run.name, run.state === "finished", page.ended, clusters.length, devices.map((d) => [d.name, d.cluster, d.train_records])];
  whenChanged(body, key, () => {
    const block = ({ cluster, model }) => {
      const members = membersOf(cluster);
      const chips = h("div.fleet", members.slice(0, MOST_MEMBERS_NAMED).map((d) => h("span.chip", d.name)));
      if (!members.length) chips.append(hint("No device trains this one."));
      if (members.length > MOST_MEMBERS_NAMED) chips.append(hint(`and ${count(members.length - MOST_MEMBERS_NAMED)} more`));
      chips.style.setProperty("--tone", colour(cluster));
      const file = (text, query) => downloadButton(page, text, `api/models/${model}?${query}`);
      const files = run.state === "finished" && run.rounds > 0 && [
        page.download && hint("Download:"), file("ONNX", "format=onnx"), file("ONNX int8", "format=onnx&precision=int8"), file("TFLite", "format=tflite"),
      ];
      const name = clusters.length > 1 ? `Cluster ${cluster}` : run.rounds ? "One shared model" : "No shared model";
      return h("div.body", h("h3", `${name} · ${plural(members.length, "device")}`), chips, h("div.row", files));
    };
    fill(body, clusters.length ? h("div.columns", clusters.map(block)) : empty("This appears when the devices have joined."));
  });
}

function drawLayers(body, cluster) {
  const number = (title, cell) => ({ title, kind: "number", cell });
  const columns = [
    { title: "Layer", kind: "prose", cell: (layer) => layer.name.replace(/\.weight$/, "") },
    { title: "Sparsity", cell: (layer) => [percent(100 * layer.sparsity), meter(layer.sparsity)] },
    number("Weights", (layer) => count(layer.weights)),
    number("Pruned", (layer) => count(layer.pruned)),
    number("Regrown", (layer) => count(layer.regrown)),
  ];
  const layers = cluster?.layers;
  whenChanged(body, [layers], () => fill(body, layers ? table(columns, layers, "layers") : empty("There is no model yet.")));
}

function maskFigure({ run, rounds }, at) {
  const updates = rounds.filter(({ clusters }) => clusters[at]?.pruned || clusters[at]?.regrown);
  const bars = (name, color) => ({
    type: "bar", width: 0.8, name, x: updates.map((r) => r.round), y: updates.map((r) => r.clusters[at][name]), marker: { color },
  });
  const traces = drawn([bars("pruned", colour(0)), bars("regrown", colour(1))]);
  return { traces, x: roundAxis(run.rounds), y: { title: "weights" }, height: 250, barmode: "stack" };
}

/** Against each round's best, since the gaps between candidates are far smaller than the fall between rounds. */
function candidatesFigure({ run, rounds }, at) {
  const notes = (round) => round.clusters[at] ?? round.clusters[0];
  const contests = rounds.filter((round) => notes(round)?.chosen != null);
  const names = [...new Set(contests.flatMap((round) => Object.keys(notes(round).candidates)))];
  const traces = names.map((name, position) => {
    const own = contests.filter((round) => notes(round).candidates[name] != null);
    const loss = (round) => notes(round).candidates[name];
    const won = (round) => notes(round).chosen === name;
    const excess = (round) => loss(round) - notes(round).candidates[notes(round).chosen];
    return line(`${name} (chosen ${own.filter(won).length}×)`, own, excess, colour(position), {
      mode: "lines+markers", line: { width: 1.3 }, cliponaxis: false,
      marker: { size: own.map((round) => (won(round) ? 10 : 4)), symbol: own.map((round) => (won(round) ? "diamond" : "circle")), opacity: 1 },
      text: own.map((round) => `loss ${loss(round).toFixed(5)}${won(round) ? ", chosen" : ""}`), hovertemplate: "%{text}",
    });
  });
  return { traces, x: roundAxis(run.rounds), y: { title: "loss above the chosen" }, height: 340 };
}

VIEWS.push({
  id: "model", title: "Model",
  build(root, page) {
    const members = card(root, "full", "Clusters", "The devices of a cluster share one model.");
    const choice = h("select", { ariaLabel: "Cluster", onchange: () => page.draw() });
    const chooser = root.appendChild(h("label.row.across", h("span.muted", "Layers and candidates of"), choice));
    const layers = card(root, "half", "Sparsity by layer", "Pruned and regrown weights are summed over all mask updates.");
    const masks = card(root, "half", "Mask updates");
    const candidates = card(root, "full", "Candidates for the next model", "Each round keeps the one with the least loss, marked ◆.");
    return (picture) => {
      const { run, rounds, clusters } = picture;
      whenChanged(choice, clusters.length, () => fill(choice, clusters.map(({ cluster }) => h("option", `Cluster ${cluster}`))));
      chooser.hidden = clusters.length < 2;
      const at = Math.max(choice.selectedIndex, 0);
      const key = [roundsKey(picture), at];
      drawMembers(members, picture, page);
      drawLayers(layers, clusters[at]);
      const unpruned = run.recipe.sparsity ? "Nothing has been pruned yet." : "This recipe does not prune.";
      chart(masks, key, () => maskFigure(picture, at), unpruned);
      const alone = rounds.length ? "These rounds had no choice between candidates." : whyNoRounds(run);
      chart(candidates, key, () => candidatesFigure(picture, at), alone);
    };
  },
});
