// The frame around the views: title, controls, banners and tabs.

const byId = (id) => document.getElementById(id);
const stored = JSON.parse(byId("stored").textContent);
const page = { pictures: stored?.pictures ?? [], picture: stored?.pictures[0], draw };
const kind = !stored ? "live" : page.pictures.length > 1 ? "comparison" : "report";
const views = VIEWS.filter(({ only }) => !only || only === kind).sort((a, b) => (b.id === "compare") - (a.id === "compare"));

function banners(run) {
  const resume = ["Continue it by giving the same command with ", h("code", "--resume"), "."];
  const lost = page.lostSince && `No contact with the server since ${clock(page.lostSince)}, so this may be out of date. Trying again…`;
  const byState = {
    gathering: ["warn", `Waiting for ${plural(run?.devices_wanted ?? 0, "device")} to join.`],
    pausing: ["warn", "The run will pause before its next round."],
    paused: ["warn", `Paused after round ${run?.rounds_completed}. The devices stay connected.`],
    stopped: ["idle", `Stopped after round ${run?.rounds_completed}. `, resume],
    failed: ["bad", h("strong", "The run failed: "), run?.error],
    interrupted: ["bad", "The coordinator ended without finishing this run. ", resume],
  };
  return [
    lost && ["bad", lost],
    page.problem && ["bad", page.problem],
    run?.error && run.state !== "failed" && ["bad", `This may be out of date: ${run.error}`],
    run?.catching_up != null && ["busy", `Reading a long ledger: ${Math.floor(100 * run.catching_up)}% so far.`],
    byState[run?.state],
    page.ended && ["idle", "The coordinator has left, and its server with it. For downloads, open the run with ", h("code", "sparsefleet serve"), "."],
  ].filter(Boolean).map(([tone, ...text]) => h(`p.banner.${tone}`, ...text));
}

function controls(run) {
  if (kind === "comparison") {
    const onchange = ({ target }) => { page.picture = page.pictures[target.selectedIndex]; draw(); };
    const options = page.pictures.map((one) => h("option", { selected: one === page.picture }, one.run.name));
    return page.view !== "compare" && h("select", { ariaLabel: "Run", onchange }, options);
  }
  if (stored || page.ended || !run.live) return null;
  if (!page.steer) return hint("To pause or stop, open the address with the token that was printed.");
  const held = run.state === "paused" || run.state === "pausing";
  const leaving = run.state === "stopping";
  const stop = () => confirm("Stop this run? The round under way is lost, and --resume continues after the last one.") && page.steer("stop");
  return [
    h("button", { disabled: leaving || run.state === "scoring", onclick: () => page.steer(held ? "resume" : "pause") }, held ? "Resume" : "Pause"),
    h("button.danger", { disabled: leaving, onclick: stop }, "Stop"),
  ];
}

function drawHeading(run) {
  const all = page.view === "compare";
  const name = all ? `${page.pictures.length} runs compared` : run.name;
  const data = run.synthetic && !run.data.includes("synthetic") ? `${run.data} (synthetic)` : run.data;
  document.title = `${name}${all ? "" : `: ${stateWord(run.state)}`} · sparsefleet`;
  fill(byId("name"), name);
  fill(byId("state"), !all && pill(run.state));
  fill(byId("subject"), all ? [...new Set(page.pictures.map((one) => one.run.data))].join("; ") : `${run.recipe_name} on ${data}`);
  fill(byId("controls"), controls(run));
}

function draw() {
  const [id, argument = ""] = location.hash.slice(1).split("/");
  const view = views.find((one) => one.id === id) ?? views[0];
  Object.assign(page, { view: view.id, argument });
  const run = page.picture?.run;
  const shown = view.id === "compare" ? [] : banners(run);
  whenChanged(byId("banners"), shown.map((one) => one.textContent), () => fill(byId("banners"), shown));
  for (const one of views) {
    one.tab.ariaCurrent = one === view ? "page" : null;
    one.root.hidden = one !== view;
  }
  if (!run) return;
  if (page.ended) page.download = null;
  whenChanged(byId("name"), [run.id, run.name, run.state, run.live, page.ended, view.id === "compare"], () => drawHeading(run));
  view.draw ??= view.build(view.root, page);
  view.draw(page.picture, page);
}

for (const view of views) {
  view.tab = byId("tabs").appendChild(h("a", { href: `#${view.id}` }, view.title));
  view.root = byId("views").appendChild(h("div.view", { id: `${view.id}-view`, hidden: true }));
}
addEventListener("hashchange", () => { draw(); page.refresh?.(); });
addEventListener("resize", draw);
dark.addEventListener("change", draw);
if (!stored) connect(page);
draw();
