// The charts of the pool and of the times.

const MARGIN = { left: 56, right: 18, top: 8, bottom: 34 };
const marks = { buffers: [], points: [], launch: null };

// An empty chart in a box, whose x and y place a share of its width and of its height.
function frame(box, label, across, xTicks, yTicks) {
  const [width, height] = [box.clientWidth, box.clientHeight];
  const x = (share) => MARGIN.left + share * Math.max(width - MARGIN.left - MARGIN.right, 1);
  const y = (share) => MARGIN.top + (1 - share) * Math.max(height - MARGIN.top - MARGIN.bottom, 1);
  const chart = svg(
    "svg",
    { width, height, role: "img", "aria-label": label },
    yTicks.flatMap(([at, text]) => [
      svg("line", { class: "rule", x1: x(0), x2: x(1), y1: y(at), y2: y(at) }),
      svg("text", { x: x(0) - 6, y: y(at) + 4, "text-anchor": "end" }, text),
    ]),
    xTicks.map(([at, text]) => svg("text", { x: x(at), y: y(0) + 14, "text-anchor": "middle" }, text)),
    svg("text", { x: x(0.5), y: y(0) + 28, "text-anchor": "middle" }, across),
  );
  box.replaceChildren(chart);
  return { chart, x, y };
}

function multiples(step, end) {
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, count) => count * step);
}

// The pools of later stages lie above the first.
function drawPool() {
  const box = byId("pool");
  const [whole, count] = [plan.summary.pool_bytes, plan.launches.length];
  if (!plan.peak) return box.replaceChildren(html("p", { class: "note" }, "No intermediate is stored."));
  const bases = new Map(plan.pools.map((pool, at) => [pool.name, total(plan.pools.slice(0, at), "bytes")]));
  const decade = 10 ** Math.max(Math.floor(Math.log10(count / 2)), 0);
  const stride = [1, 2, 5].map((n) => n * decade).find((n) => count / n <= 10) ?? 10 * decade;
  const { chart, x, y } = frame(
    box,
    "The offset of each buffer over time",
    "launch",
    multiples(stride, count - 1).map((at) => [(at + 0.5) / count, String(at)]),
    multiples(2 ** Math.ceil(Math.log2(whole / 5)), whole).map((at) => [at / whole, memory(at)]),
  );
  const across = (first, last) => ({ x: x(first / count), width: Math.max(x((last + 1) / count) - x(first / count), 1) });
  const column = (at) => ({ ...across(at, at), y: y(1), height: y(0) - y(1) });
  // A click opens the launch that is under the pointer.
  const open = (event, buffer) => {
    const [first, last] = buffer?.live ?? [0, count - 1];
    const share = (event.clientX - chart.getBoundingClientRect().left - x(0)) / (x(1) - x(0));
    showLaunch(plan.launches[Math.min(Math.max(Math.floor(share * count), first), last)], buffer);
  };
  chart.append(svg("rect", { class: "ground", ...column(0), ...across(0, count - 1), click: open }));
  marks.buffers = plan.buffers.filter((buffer) => buffer.live.length).map((buffer) => {
    const [first, last] = buffer.live;
    const bottom = bases.get(buffer.pool) + buffer.offset;
    const top = y((bottom + buffer.bytes) / whole);
    const title = `${buffer.name}: ${memory(buffer.bytes)} at ${buffer.offset}, launches ${first} to ${last}`;
    const mark = svg("rect", {
      class: `buffer ${writers.get(buffer.name)[0]?.kind ?? "copy"}`,
      ...across(first, last),
      y: top,
      height: Math.max(y(bottom / whole) - top, 1),
      click: (event) => open(event, buffer),
    }, svg("title", {}, title));
    return [buffer.name, chart.appendChild(mark)];
  });
  const selected = svg("g", { class: "launch" });
  marks.launch = (at) => selected.replaceChildren(svg("rect", column(at)));
  const tip = `M${x((plan.peak.number + 0.5) / count)} ${y(1)}l-5 -8h10z`;
  chart.append(selected, svg("path", { class: "peak", d: tip, click: () => showLaunch(plan.peak) }, svg("title", {}, "The peak")));
}

// Both axes are logarithmic. A kernel on the diagonal took just as long as was predicted.
function drawTimes() {
  const box = byId("times");
  const timed = plan.kernels.filter((kernel) => kernel.error);
  if (!timed.length) return box.replaceChildren(html("p", { class: "note" }, "No kernel has both times."));
  const powers = timed.flatMap((kernel) => [kernel.measured, kernel.predicted].map(Math.log10));
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b)));
  const span = Math.floor(powers.reduce((a, b) => Math.max(a, b))) + 1 - low;
  const ticks = multiples(Math.ceil(span / 3), span).map((at) => [at / span, duration(1.000001 * 10 ** (low + at))]);
  const { chart, x, y } = frame(box, "Measured against predicted time", "predicted", ticks, ticks);
  const share = (seconds) => (Math.log10(seconds) - low) / span;
  chart.append(svg("line", { class: "diagonal", x1: x(0), y1: y(0), x2: x(1), y2: y(1) }));
  marks.points = timed.map((kernel) => {
    const title = `${kernel.name}: predicted ${duration(kernel.predicted)}, measured ${duration(kernel.measured)}`;
    const mark = svg("circle", {
      class: `point ${kernel.kind}`,
      cx: x(share(kernel.predicted)),
      cy: y(share(kernel.measured)),
      r: 4,
      click: () => select(kernel),
    }, svg("title", {}, title));
    return [kernel, chart.appendChild(mark)];
  });
}

function markCharts() {
  const own = state.selected;
  const reads = new Set(own?.reads);
  for (const [name, mark] of marks.buffers) {
    mark.classList.toggle("selected", Boolean(own?.writes.includes(name)));
    mark.classList.toggle("read", reads.has(name));
    mark.classList.toggle("dim", isDim(writers.get(name)));
  }
  for (const [kernel, mark] of marks.points) {
    mark.classList.toggle("selected", kernel === own);
    mark.classList.toggle("dim", isDim([kernel]));
    if (kernel === own) mark.parentNode.append(mark);
  }
  if (own) marks.launch?.(own.launch);
}
