// What the boards are classifying now.

const MOST_PREDICTIONS_SHOWN = 100;

VIEWS.push({
  id: "live", title: "Live", only: "live",
  build(root) {
    const body = card(root, "full", "Live predictions", "From the boards that share them. Their samples stay on the boards.");
    const search = h("input", { type: "search", placeholder: "Name or label", ariaLabel: "Filter" });
    const [top, list] = [h("div.row", search), h("div.body")];
    fill(body, top, list);
    return ({ run }, page) => {
      search.oninput = page.draw;
      const feed = page.predictions;
      top.hidden = !feed || feed.items.length <= 10;
      if (!feed) return fill(list, empty(page.ended ? "The dashboard has closed." : "Loading…"));
      const trouble = feed.trouble && h("p.banner.warn", `Not listening: ${feed.trouble}`);
      if (!feed.items.length) {
        const here = feed.source ? "No prediction has come yet." : ["Start this dashboard with ", h("code", "--fleet DIR"), "."];
        const option = !feed.source || feed.source === "fleet" ? "--live --share-predictions" : `--live --publish ${feed.source}/NAME`;
        const how = empty(here, " A board shares with ", h("code", option), ", once a run has left it a model.");
        return whenChanged(list, feed, () => fill(list, trouble, how));
      }
      const colourOf = (label) => (run.labels.includes(label) ? colour(run.labels.indexOf(label)) : themed("idle"));
      const chip = (label) => {
        const element = h("span.chip", label);
        element.style.setProperty("--tone", colourOf(label));
        return element;
      };
      const mark = (label) => {
        const element = h("i", { title: label });
        element.style.background = colourOf(label);
        return element;
      };
      const columns = [
        { title: "Device", cell: (one) => one.device },
        { title: "Prediction", cell: (one) => chip(one.label) },
        { title: "Confidence", cell: (one) => [percent(100 * one.confidence), meter(one.confidence)] },
        { title: "Heard", kind: "number", cell: (one) => ago(one.time, page) },
        { title: "True label", cell: (one) => one.truth },
        { title: "Model", cell: (one) => one.model },
        { title: "Recent predictions", kind: "prose", cell: (one) => h("span.strip", one.recent.map(mark)) },
      ];
      const text = search.value.trim().toLowerCase();
      const found = feed.items.filter((one) => `${one.device}\n${one.label}`.toLowerCase().includes(text));
      fill(
        list, trouble, table(columns, found.slice(0, MOST_PREDICTIONS_SHOWN)),
        found.length > MOST_PREDICTIONS_SHOWN && hint(`and ${count(found.length - MOST_PREDICTIONS_SHOWN)} more: filter to see them`),
        h("div.fleet", run.labels.map(chip)),
      );
    };
  },
});
