// Keeps `page.picture` up to date from the API.

const SHORTEST_REST_MS = 1000;
const LONGEST_REST_MS = 6000;
const REST_PER_MS_OF_DRAWING = 80; // the browser may share its machine with the run
const SILENCE_MS = 20000; // the server says something every 5 s
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function connect(page) {
  const token = new URLSearchParams(location.search).get("token");
  let [clockOffset, announced, fetched, turn] = [0, null, null, null];

  async function call(path, options = {}) {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const response = await fetch(path, { signal: AbortSignal.timeout(60000), ...options, headers });
    const offset = Date.parse(response.headers.get("Date")) - Date.now();
    if (!Number.isNaN(offset)) clockOffset = Math.abs(offset) > 3000 ? offset : 0; // the header has whole seconds
    if (!response.ok) throw new Error((await response.json()).detail);
    return response;
  }

  async function everyPage(name, items = []) {
    for (;;) {
      const part = await (await call(`api/${name}?offset=${items.length}&limit=1000`)).json();
      items = items.concat(part.items);
      if (items.length >= part.total || !part.items.length) return { ...part, items };
    }
  }

  async function fetchPicture() {
    const run = announced;
    const earlier = page.picture?.run.id === run.id ? page.picture : null;
    const same = earlier?.rounds.length === run.rounds_completed && earlier.run.measured_bytes === run.measured_bytes;
    const list = async (name, have) => (await everyPage(name, have)).items;
    const [devices, rounds, ledger, clusters] = await Promise.all([
      list("devices"),
      ...(same ? [earlier.rounds, earlier.ledger, earlier.clusters] : [list("rounds", earlier?.rounds), list("ledger"), list("models")]),
    ]);
    [page.picture, fetched] = [{ run, devices, rounds, ledger, clusters }, run];
  }

  /** A new state, the first round or a lost device is drawn at once. The rest waits for its turn. */
  function announce(run) {
    const urgent = (one) => one && [one.state, one.rounds_completed > 0, one.device_states.offline].join();
    if (urgent(run) !== urgent(announced)) page.refresh();
    announced = run;
  }

  /** EventSource cannot send the token. Returns at the event `end`, once the last picture is in. */
  async function listen() {
    const abort = new AbortController();
    let [text, watchdog] = ["", setTimeout(() => abort.abort(), SILENCE_MS)];
    const stream = (await call("api/events", { signal: abort.signal })).body.pipeThrough(new TextDecoderStream()).getReader();
    for (;;) {
      const { value, done } = await stream.read();
      if (done) throw new Error("the server has gone");
      clearTimeout(watchdog);
      watchdog = setTimeout(() => abort.abort(), SILENCE_MS);
      page.lostSince = null;
      const events = (text + value).split("\n\n");
      text = events.pop();
      for (const event of events) {
        if (event.startsWith("event: run")) announce(JSON.parse(event.slice(event.indexOf("data: ") + 6)));
        if (event.startsWith("event: end")) {
          page.ended = true;
          await turn;
          await fetchPicture().finally(() => stream.cancel());
          return;
        }
      }
    }
  }

  async function update() {
    if (announced !== fetched) await fetchPicture();
    if (page.view === "live") page.predictions = await everyPage("predictions");
  }

  async function keepDrawing() {
    while (!page.ended) {
      let cost = 0;
      const woken = new Promise((resolve) => (page.refresh = resolve));
      if (announced && !document.hidden) {
        // A failure here shows as the loss of the event stream.
        await (turn = page.lostSince ? null : update().catch(() => {}));
        const started = performance.now();
        page.draw();
        cost = performance.now() - started;
      }
      const rest = Math.min(Math.max(SHORTEST_REST_MS, REST_PER_MS_OF_DRAWING * cost), LONGEST_REST_MS);
      await Promise.race([sleep(rest), woken]);
    }
  }

  async function keepListening() {
    while (!page.ended) {
      try {
        await listen();
      } catch {
        page.lostSince ??= page.now();
      }
      page.draw();
      await sleep(3000);
    }
  }

  const attempt = (act) => async (argument) => {
    try {
      page.problem = "";
      await act(argument);
    } catch (error) {
      page.problem = error.message;
    }
    page.draw();
  };

  page.now = () => (Date.now() + clockOffset) / 1000;
  page.steer = token && attempt(async (action) => {
    await call(`api/run/${action}`, { method: "POST" }); // the new state comes as an event
  });
  page.download = attempt(async (path) => {
    const response = await call(path);
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: /filename="(.*)"/.exec(response.headers.get("Content-Disposition"))[1] }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  });
  document.addEventListener("visibilitychange", () => page.refresh());
  keepDrawing();
  keepListening();
}
