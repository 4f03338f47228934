// The final tests: the figures, the confusion matrix, and how the devices differ.

function confusionMatrix(labels, confusion) {
  const row = (counts, truth) => {
    const windows = sum(counts);
    const cell = (value, predicted) => {
      const share = windows ? value / windows : 0;
      const title = `${labels[truth]} taken for ${labels[predicted]}: ${percent(100 * share)}`;
      const td = h(share > 0.7 ? "td.strong" : value ? "td" : "td.muted", { title }, count(value));
      const ink = truth === predicted ? "accent" : "bad";
      td.style.background = `color-mix(in srgb, var(--${ink}) ${100 * share}%, var(--page))`;
      return td;
    };
    const recall = h("td.muted", windows ? `${Math.round((100 * counts[truth]) / windows)}%` : "–");
    return h("tr", h("th", { scope: "row" }, words(labels[truth])), counts.map(cell), recall);
  };
  const head = h("tr", h("td"), [...labels.map(words), "recall"].map((label) => h("th", { scope: "col" }, label)));
  return h("div.scroll", h("table.matrix", h("thead", head), h("tbody", confusion.map(row))));
}

function rankingFigure({ run, devices, clusters }) {
  const ranked = run.result ? devices.filter((d) => d.accuracy != null).sort((a, b) => a.accuracy - b.accuracy) : [];
  const groups = [...new Set(ranked.map((d) => d.cluster))].sort((a, b) => a - b);
  const traces = groups.map((cluster) => {
    const own = ranked.filter((d) => d.cluster === cluster);
    return {
      type: "bar", name: `cluster ${cluster}`, x: own.map((d) => plain(d.name)), y: own.map((d) => d.accuracy),
      marker: { color: colour(cluster ?? 0), line: { width: 0 } }, hovertemplate: "%{y:.1f}%<extra></extra>",
    };
  });
  const named = ranked.length <= MOST_NAMED_IN_THE_MAP;
  const x = { type: "category", categoryarray: ranked.map((d) => plain(d.name)), showticklabels: named, showgrid: false };
  const y = percentAxis(102);
  return { traces, x, y, barmode: "overlay", bargap: named ? 0.2 : 0, showlegend: clusters.length > 1 && clusters.length <= PALETTE.length };
}

VIEWS.push({
  id: "results", title: "Results",
  build(root) {
    const tiles = root.appendChild(h("div.tiles"));
    const matrix = card(root, "full", "Confusion matrix", "Windows of all devices. Rows are the true labels, and columns the predicted ones.");
    const ranking = card(root, "full", "Final accuracy by device", "The worst first.");
    return (picture, page) => {
      const { run } = picture;
      const { result } = run;
      const none = run.state === "finished" ? "This run has no scores." : "This appears when the run has finished.";
      tiles.hidden = !result;
      whenChanged(matrix, [run.id, run.name, result, none], () => {
        if (!result) return fill(matrix, empty(none));
        fill(
          tiles, accuracyTile(run), result.held_out && spreadTile("Subjects who never trained", result.held_out),
          tile("Balanced accuracy", percent(result.macro_balanced), hint(`the devices' mean, on ${run.scored_on}`)),
          tile("Macro F1", percent(result.macro_f1), hint("all devices pooled")),
          tile("Sparsity", percent(100 * run.sparsity), hint("of kernel weights")),
        );
        fill(matrix, confusionMatrix(run.labels, result.confusion), h("div.row", csvButton(page, "confusion")));
      });
      chart(ranking, roundsKey(picture), () => rankingFigure(picture), none);
    };
  },
});
