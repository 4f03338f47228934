// Several runs of a report, side by side.

function comparisonTable(runs) {
  const number = (title, cell) => ({ title, kind: "number", cell });
  const final = (read) => (run) => run.result && read(run.result);
  const name = (run) => {
    const chip = h("span.chip", run.name);
    chip.style.setProperty("--tone", colour(runs.indexOf(run)));
    return chip;
  };
  return table([
    { title: "Run", cell: name },
    { title: "Recipe", cell: (run) => run.recipe_name },
    { title: "State", cell: (run) => pill(run.state) },
    number("Rounds", (run) => count(run.rounds_completed)),
    number("Accuracy", final(({ accuracy }) => `${percent(accuracy.mean)} ± ${accuracy.std.toFixed(1)}`)),
    number("Worst device", final(({ accuracy }) => percent(accuracy.worst))),
    number("Balanced", final((result) => percent(result.macro_balanced))),
    number("Sparsity", (run) => (run.sparsity == null ? null : percent(100 * run.sparsity))),
    number("On the wire", (run) => size(run.measured_bytes)),
    number("Formula", (run) => size(run.formula_bytes)),
  ], runs);
}

/** Pooling moves only training windows, so a centralized run compares with a federated one. */
function testedOn({ run, devices }) {
  const windows = devices.filter((d) => d.test_records).map((d) => [d.name, d.test_records]);
  return JSON.stringify([run.data.replace(", under the pooled partition", ""), run.scored_on, run.recipe.split, run.labels, windows]);
}

function differences(runs) {
  const settings = runs.map((run) => ({ data: run.data, "scored on": run.scored_on, ...run.recipe, ...run.versions }));
  const keys = [...new Set(settings.flatMap(Object.keys))];
  const differing = keys.filter((key) => new Set(settings.map((own) => setting(own[key]))).size > 1);
  if (!differing.length) return empty("Their data, recipes and versions are the same.");
  const of = (run, at) => ({ title: run.name, cell: (key) => setting(settings[at][key]) });
  return table([{ title: "Setting", cell: (key) => key }, ...runs.map(of)], differing);
}

VIEWS.push({
  id: "compare", title: "Compare", only: "comparison",
  build(root, { pictures }) {
    const runs = pictures.map(({ run }) => run);
    const tests = new Set(pictures.map(testedOn));
    const unlike = tests.size > 1 && h("p.banner.warn", "These runs were tested on different windows, so their accuracies do not compare.");
    fill(card(root, "full", "Runs"), unlike, comparisonTable(runs));
    const byRound = card(root, "half", "Accuracy by round", "The mean over each round's devices, before any fine-tuning.");
    const byBytes = card(root, "half", "Accuracy by bytes", "The same, against the bytes of the rounds so far.");
    fill(card(root, "full", "What differs"), differences(runs));
    const curve = ({ run, rounds }, at) => line(run.name, rounds, (round) => round.accuracy?.mean, colour(at));
    const overBytes = (picture, at) => {
      const spent = running(picture.rounds, "measured_bytes");
      return { ...curve(picture, at), x: picture.rounds.filter((round) => round.accuracy).map(spent) };
    };
    const common = { y: { ...percentAxis(102), hoverformat: ".1f" }, showlegend: true, height: 320 };
    const none = "These runs have no accuracies by round.";
    return () => {
      const x = roundAxis(Math.max(...runs.map((run) => run.rounds)));
      chart(byRound, null, () => ({ traces: drawn(pictures.map(curve)), x, ...common }), none);
      const bytes = { title: "MB, on a log scale", type: "log", dtick: "D2", tickformat: "~r", hoverformat: ",.4~r" };
      chart(byBytes, null, () => ({ traces: drawn(pictures.map(overBytes)), x: bytes, ...common, hovermode: "closest" }), none);
    };
  },
});
