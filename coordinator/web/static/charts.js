// The one door to plotly.js.

const PALETTE = ["#3b7be0", "#e8890c", "#1fa37a", "#c957b4", "#8a6fe8", "#d94f4f", "#2aa9c9", "#9a8b2e", "#8793a4"];
const colour = (position) => PALETTE[position % PALETTE.length];
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const dark = matchMedia("(prefers-color-scheme: dark)");

/** plotly.js reads tags and links in its texts, so whatever a run named must pass through here. */
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** Draws `figure(width)` if `key` has changed. With no traces it shows `otherwise`. */
function chart(body, key, figure, otherwise) {
  whenChanged(body, [key, otherwise, dark.matches, body.clientWidth], () => {
    const { traces, x = {}, y = {}, height = 290, ...rest } = figure(body.clientWidth);
    body.plot ??= h("div.plot");
    if (!traces.length) return fill(body, empty(otherwise));
    if (body.plot.parentNode !== body) fill(body, body.plot);
    const axis = (own) => ({
      gridcolor: themed("line"), linecolor: themed("line"), zeroline: false, automargin: true, fixedrange: true,
      ...own, title: { text: own.title, standoff: 6 },
    });
    const layout = {
      width: body.clientWidth, height, margin: { l: 8, r: 12, t: 8, b: 8 },
      paper_bgcolor: themed("card"), plot_bgcolor: themed("card"),
      font: { family: getComputedStyle(body).fontFamily, size: 12, color: themed("muted") },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
      hovermode: "x unified", hoverlabel: { namelength: -1 }, dragmode: false, uirevision: "kept",
      xaxis: axis(x), yaxis: axis(y), ...rest,
    };
    Plotly.react(body.plot, traces, layout, { displayModeBar: false });
  });
}

/** The whole plan, so that the empty part shows what is still to come. */
function roundAxis(rounds) {
  return { title: "round", range: [0.5, Math.max(rounds, 1) + 0.5], showgrid: false, dtick: rounds <= 12 ? 1 : undefined };
}

function line(name, rounds, value, color, more = {}) {
  const points = rounds.filter((round) => value(round) != null);
  return {
    name: plain(name), x: points.map((round) => round.round), y: points.map(value),
    mode: points.length <= 30 ? "lines+markers" : "lines", marker: { size: 5 },
    ...more, line: { color, width: 2, ...more.line },
  };
}

const percentAxis = (top) => ({ ticksuffix: "%", tickformat: "d", range: [0, top], tickvals: [0, 20, 40, 60, 80, 100] });
const drawn = (traces) => traces.filter((trace) => trace.x.length);

/** A rule where each phase begins, if there are several, and its name where that fits before the next. */
function phaseMarks(rounds, pixelsPerRound = 0) {
  const starts = rounds.filter((round, position) => round.phase !== rounds[position - 1]?.phase);
  const marked = starts.length > 1 && starts.length < 7 ? starts : [];
  const room = ({ round }, at) => ((marked[at + 1]?.round ?? Infinity) - round) * pixelsPerRound;
  return {
    shapes: marked.slice(1).map(({ round }) => ({
      type: "line", x0: round - 0.5, x1: round - 0.5, yref: "paper", y0: 0, y1: 1,
      line: { color: themed("idle"), width: 1, dash: "dot" },
    })),
    annotations: marked.filter((start, at) => pixelsPerRound && room(start, at) > 8 * start.phase.length).map(({ round, phase }) => ({
      text: plain(phase), x: round - 0.5, xanchor: "left", yref: "paper", y: 1, yanchor: "top", borderpad: 0, xshift: 3, showarrow: false,
    })),
  };
}

const roundsKey = ({ run, rounds }) => [run.id, run.name, run.rounds, rounds.length, Boolean(run.result)];

function whyNoRounds(run) {
  if (!run.rounds) return "This recipe has no rounds: each device trains alone.";
  if (run.catching_up != null) return "Reading the ledger…";
  return run.live ? "This appears when the first round ends." : "No round was completed.";
}
