// The heading, the search and the selection.

function drawHeading() {
  const { cost, summary } = plan;
  const sizes = Object.entries(plan.sizes).map(([name, size]) => `${name}=${size}`);
  const bound = cost.lower_bound > 0 ? `, a gap of ${(100 * cost.gap).toFixed(1)}% to its bound` : "";
  const workers = counted(plan.threads, plan.target.startsWith("cuda") ? "multiprocessor" : "thread");
  const facts = [`${plan.target}, ${workers}`, `chosen by ${cost.model}${bound}`];
  document.title = `${plan.title} · saturant plan`;
  byId("title").textContent = plan.title;
  byId("subtitle").textContent = [...facts, clipped(sizes.join(" "), 60), ...plan.limits].filter(Boolean).join(" · ");
  const [predicted, measured] = ["predicted", "measured"].map((key) => sum(plan.launches.map((x) => x[key])));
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
  const kinds = [...new Set(plan.kernels.map((kernel) => kernel.kind))].sort();
  byId("legend").replaceChildren(...kinds.map((kind) => html("span", { class: kind }, kind)));
  byId("pool-note").textContent = `${counted(plan.buffers.length, "buffer")}, ${memory(summary.unpooled_bytes)} unpooled`;
  // A task has no prediction, so its time is left out of the ratio.
  const foreseen = sum(plan.launches.filter((x) => x.predicted).map((x) => x.measured));
  byId("times-note").textContent = foreseen ? `measured is ${(foreseen / predicted).toFixed(2)}× in all` : "";
}

// Scrolls a box, and not the page, so that a height in it is in view.
function reveal(box, y) {
  if (y < box.scrollTop + 30 || y > box.scrollTop + box.clientHeight - 40) box.scrollTop = y - box.clientHeight / 2;
}

function select(kernel) {
  state.selected = kernel;
  markGraph();
  markCharts();
  drawDetails();
  if (kernel) {
    reveal(byId("graph"), kernel.y);
    reveal(byId("launches"), plan.launches[kernel.launch].row.offsetTop);
  }
}

// Every word must occur in a kernel's text. One with exactly that name is selected first.
function search(text) {
  byId("search").value = text;
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const found = plan.kernels.filter((kernel) => words.every((word) => kernel.text.includes(word)));
  state.found = words.length ? new Set(found) : null;
  byId("found").textContent = words.length ? `${found.length} of ${plan.kernels.length}` : "";
  const named = found.find((kernel) => [kernel.name, ...kernel.writes].includes(text.trim()));
  select(named ?? (found.includes(state.selected) ? state.selected : found[0] ?? state.selected));
}

// Moves the selection among the kernels that are found.
function step(by) {
  const among = state.found ? [...state.found] : plan.kernels;
  if (among.length) select(among.at((among.indexOf(state.selected) + by) % among.length));
}

function onKey(event) {
  const isTyping = event.target === byId("search");
  if (event.key === "/" && !isTyping) byId("search").select();
  else if (event.key === "Escape") search("");
  else if (event.key === "ArrowDown" || (event.key === "Enter" && isTyping && !event.shiftKey)) step(1);
  else if (event.key === "ArrowUp" || (event.key === "Enter" && isTyping)) step(-1);
  else return;
  event.preventDefault();
}

function draw() {
  drawGraph();
  drawPool();
  drawTimes();
  select(state.selected);
}

for (const kernel of plan.kernels) {
  const { name, kind, ops, shape, sources, rules, reads, writes } = kernel;
  const words = [name, kind, ops, shape.join("x"), dimensions(shape), sources, rules ?? [], reads, writes];
  kernel.text = words.flat().join("\n").toLowerCase();
}
state.selected = plan.kernels[0] ?? null;
drawHeading();
drawLaunches();
draw();

let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(draw, 100);
});
addEventListener("keydown", onKey);
byId("search").addEventListener("input", (event) => search(event.target.value));
