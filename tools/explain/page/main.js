// The heading, the views and the selection.

function drawHeading() {
  const { cost, summary } = plan;
  const sizes = Object.entries(plan.sizes).map(([name, size]) => `${name}=${size}`);
  const bound = cost.lower_bound > 0 ? `, a gap of ${(100 * cost.gap).toFixed(1)}% to the best fusion of its formulas` : "";
  const workers = counted(plan.threads, plan.target.startsWith("cuda") ? "multiprocessor" : "thread");
  const facts = [`${plan.target}, ${workers}`, `chosen by ${cost.model}${bound}`];
  document.title = `${plan.title} · saturant plan`;
  byId("title").textContent = plan.title;
  byId("subtitle").textContent = [...facts, clipped(sizes.join(" "), 60), ...plan.limits].filter(Boolean).join(" · ");
  const [predicted, measured] = ["predicted", "measured"].map((key) => total(plan.kernels, key));
  const figures = {
    predicted: duration(predicted),
    measured: duration(measured),
    launches: String(summary.launches),
    kernels: `${summary.kernels} (${summary.distinct_kernels} distinct)`,
    arithmetic: work(summary.flops),
    pool: memory(summary.pool_bytes),
    scratch: memory(summary.scratch_bytes),
    constants: memory(summary.constant_bytes),
  };
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
  const bodies = `${counted(plan.bodies, "body", "bodies")} of branches and loops`;
  byId("caveats").textContent = [
    plan.bodies && `All but the measured times leave out ${bodies}; the plan's text and JSON have those.`,
    !hasRules && NO_RULES,
  ].filter(Boolean).join(" ");
  const kinds = [...new Set(plan.kernels.map((kernel) => kernel.kind))].sort();
  byId("legend").replaceChildren(...kinds.map((kind) => html("span", { class: kind }, kind)));
  if (plan.peak) {
    const text = `peak ${memory(plan.peak.live)} in launch ${plan.peak.number}`;
    byId("pool-note").replaceChildren(html("button", { id: "peak", click: () => showLaunch(plan.peak) }, text));
  }
  // A task has no prediction, so its time is left out of the ratio.
  const foreseen = total(plan.kernels.filter((kernel) => kernel.kind !== "task"), "measured");
  byId("times-note").textContent = foreseen && predicted ? `${ratio(foreseen / predicted)} in all` : "";
  byId("views").replaceChildren(...["graph", ...Object.keys(TABLES)].map((view) => (
    html("button", { role: "tab", click: () => show(view) }, view)
  )));
}

// Scrolls a box, and not the page, so that a height in it is in view.
function reveal(box, y) {
  if (y < box.scrollTop + 30 || y > box.scrollTop + box.clientHeight - 40) box.scrollTop = y - box.clientHeight / 2;
}

function show(view, kernel = state.selected) {
  state.view = view;
  select(kernel);
}

function showLaunch(launch, buffer = null) {
  state.current = buffer?.name;
  show("buffers", buffer ? userOf(buffer, launch) : launch.heaviest);
}

function select(kernel) {
  state.selected = kernel;
  for (const tab of byId("views").children) tab.setAttribute("aria-selected", tab.textContent === state.view);
  byId("table").hidden = state.view === "graph";
  markGraph();
  markCharts();
  drawTable();
  drawDetails();
  if (kernel) reveal(byId("graph"), kernel.y);
  const row = byId("table").querySelector("tr.selected");
  if (row) reveal(byId("table"), row.offsetTop);
  remember();
}

// Moves the selection to the next row of a table, or to the next kernel of the graph that is found.
function step(by) {
  const isGraph = state.view === "graph";
  const { isSelected, open } = TABLES[isGraph ? "kernels" : state.view];
  const among = isGraph ? TABLES.kernels.items().sort((a, b) => a.y - b.y || a.x - b.x) : rowsIn(state.view);
  const at = among.findIndex(isSelected);
  const next = among.at(at < 0 ? Math.min(by, 0) : (at + by) % among.length);
  if (!next) return;
  if (state.view !== "rules") return open(next);
  state.current = next.name;
  search(`rule:${next.name}`);
}

function onKey(event) {
  const isTyping = event.target === byId("search");
  // In the details, the arrows scroll.
  const isStepping = !byId("details").contains(event.target);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && !isTyping) byId("search").select();
  else if (event.key === "Escape") {
    event.target.blur();
    search("");
  } else if (event.key === "Enter" && isTyping) step(event.shiftKey ? -1 : 1);
  else if (event.key === "ArrowDown" && isStepping) step(1);
  else if (event.key === "ArrowUp" && isStepping) step(-1);
  else return;
  event.preventDefault();
}

function draw() {
  drawGraph();
  drawPool();
  drawTimes();
}

drawHeading();
draw();
recall();

let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(() => {
    draw();
    select(state.selected);
  }, 100);
});
addEventListener("keydown", onKey);
addEventListener("hashchange", recall);
byId("search").addEventListener("input", (event) => search(event.target.value));
