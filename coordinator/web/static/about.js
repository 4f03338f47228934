// What it takes to repeat the run.

const setting = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));

VIEWS.push({
  id: "setup", title: "Setup",
  build(root) {
    const about = card(root, "half", "Data and software");
    const recipe = card(root, "half", "Recipe");
    return ({ run, clusters }, page) => whenChanged(root, [run.id, run.name, run.recipe, run.versions, clusters], () => {
      const tables = ["rounds", "devices", "ledger", "layers", "candidates", "confusion"];
      fill(
        about,
        facts([
          ["run", run.id], ["recipe", run.recipe_name], ["data", run.data], ["labels", run.labels.join(", ")],
          ["scored on", `${run.scored_on}, ${run.recipe.split} split`], ["seed", String(run.recipe.seed)],
        ]),
        Object.keys(run.versions).length > 0 && [h("h3", "Versions on the coordinator"), facts(Object.entries(run.versions))],
        clusters.length > 0 && [h("h3", "SHA-256 of the latest models"), facts(clusters.map((one) => [one.model, one.sha256]))],
        page.download && [h("h3", "Tables as CSV"), h("div.row", tables.map((name) => downloadButton(page, name, `api/tables/${name}.csv`)))],
      );
      fill(recipe, facts(Object.entries(run.recipe).map(([key, value]) => [key, setting(value)])));
    });
  },
});
