// The pool, the times and the table of launches.

const MARGIN = { left: 62, right: 24, top: 6, bottom: 34 };
const marks = { buffers: [], points: [] };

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
  const [total, count] = [plan.summary.pool_bytes, plan.launches.length];
  if (!total) return box.replaceChildren(html("p", { class: "note" }, "No intermediate is stored."));
  const bases = new Map(plan.pools.map((pool, at) => [pool.name, sum(plan.pools.slice(0, at).map((p) => p.bytes))]));
  const decade = 10 ** Math.max(Math.floor(Math.log10(count / 2)), 0);
  const stride = [1, 2, 5].map((n) => n * decade).find((n) => count / n <= 10) ?? 10 * decade;
  const { chart, x, y } = frame(
    box,
    "The offset of each buffer over time",
    "launch",
    multiples(stride, count - 1).map((at) => [(at + 0.5) / count, String(at)]),
    multiples(2 ** Math.ceil(Math.log2(total / 5)), total).map((at) => [at / total, memory(at)]),
  );
  marks.buffers = plan.buffers.filter((buffer) => buffer.live.length).map((buffer) => {
    const [first, last] = buffer.live;
    const [writer] = writers.get(buffer.name);
    const bottom = bases.get(buffer.pool) + buffer.offset;
    const top = y((bottom + buffer.bytes) / total);
    const title = `${buffer.name}: ${memory(buffer.bytes)} at ${buffer.offset}, launches ${first} to ${last}`;
    const mark = svg("rect", {
      class: `buffer ${writer?.kind ?? "copy"}`,
      x: x(first / count),
      y: top,
      width: Math.max(x((last + 1) / count) - x(first / count), 1),
      height: Math.max(y(bottom / total) - top, 1),
      click: () => select(writer ?? null),
    }, svg("title", {}, title));
    return [buffer.name, chart.appendChild(mark)];
  });
}

// Both axes are logarithmic. A launch on the diagonal took just as long as was predicted.
function drawTimes() {
  const box = byId("times");
  const timed = plan.launches.filter((launch) => launch.measured > 0 && launch.predicted > 0);
  if (!timed.length) return box.replaceChildren(html("p", { class: "note" }, "No launch has both times."));
  const powers = timed.flatMap((launch) => [launch.measured, launch.predicted].map(Math.log10));
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b)));
  const span = Math.floor(powers.reduce((a, b) => Math.max(a, b))) + 1 - low;
  const ticks = multiples(1, span).map((at) => [at / span, duration(1.000001 * 10 ** (low + at))]);
  const { chart, x, y } = frame(box, "Predicted against measured time", "predicted across, measured upwards", ticks, ticks);
  const share = (seconds) => (Math.log10(seconds) - low) / span;
  chart.append(svg("line", { class: "diagonal", x1: x(0), y1: y(0), x2: x(1), y2: y(1) }));
  marks.points = timed.map((launch) => {
    const title = `launch ${launch.number}: predicted ${duration(launch.predicted)}, measured ${duration(launch.measured)}`;
    const mark = svg("circle", {
      class: `point ${launch.heaviest.kind}`,
      cx: x(share(launch.predicted)),
      cy: y(share(launch.measured)),
      r: 4.5,
      click: () => select(launch.heaviest),
    }, svg("title", {}, title));
    return [launch, chart.appendChild(mark)];
  });
}

function drawLaunches() {
  for (const launch of plan.launches) {
    const { heaviest, kernels } = launch;
    const others = kernels.length > 1 ? ` and ${kernels.length - 1} more` : "";
    launch.row = html(
      "tr",
      { click: () => select(heaviest) },
      html("td", {}, String(launch.number)),
      html("td", { class: `kind ${heaviest.kind}` }, `${heaviest.name}${others} · ${heaviest.ops || heaviest.kind}`),
      html("td", {}, duration(launch.predicted)),
      html("td", {}, duration(launch.measured)),
    );
  }
  const body = html("tbody", {}, plan.launches.map((launch) => launch.row));
  const keys = {
    launch: (launch) => launch.number,
    kernels: (launch) => -launch.kernels.length,
    predicted: (launch) => -launch.predicted,
    measured: (launch) => -(launch.measured ?? 0),
  };
  const headings = Object.entries(keys).map(([name, key]) => {
    const sort = () => [...plan.launches].sort((a, b) => key(a) - key(b)).forEach((x) => body.append(x.row));
    return html("th", {}, html("button", { click: sort }, name));
  });
  byId("launches").replaceChildren(html("table", {}, html("thead", {}, html("tr", {}, headings)), body));
}

function markCharts() {
  const own = state.selected;
  const reads = new Set(own?.reads);
  for (const [name, mark] of marks.buffers) {
    mark.classList.toggle("selected", Boolean(own?.writes.includes(name)));
    mark.classList.toggle("read", reads.has(name));
    mark.classList.toggle("dim", isDim(writers.get(name)));
  }
  for (const [launch, mark] of marks.points) {
    mark.classList.toggle("selected", launch.number === own?.launch);
    mark.classList.toggle("dim", isDim(launch.kernels));
    if (launch.number === own?.launch) mark.parentNode.append(mark);
  }
  for (const launch of plan.launches) {
    launch.row.classList.toggle("selected", launch.number === own?.launch);
    launch.row.hidden = isDim(launch.kernels);
  }
}
