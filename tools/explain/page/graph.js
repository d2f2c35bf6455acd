// The kernel graph. Launches run downwards, and a wide one wraps over several lines.

const NODE = { width: 156, height: 36, across: 10, down: 22 };
const GUTTER = 34;
// Past this many edges, only those of the selected kernel are drawn.
const MOST_EDGES = 4000;
let graphWidth = 0;

function producers(kernel) {
  return [...new Set(kernel.reads.flatMap((name) => writers.get(name)))];
}

function consumers(kernel) {
  return [...new Set(kernel.writes.flatMap((name) => readers.get(name)))];
}

// Gives each kernel its x and y, beneath those that it reads. Returns the height.
function layOut(width) {
  const pitch = NODE.width + NODE.across;
  const perLine = Math.max(Math.floor((width - GUTTER) / pitch), 1);
  let y = NODE.down / 2;
  for (const launch of plan.launches) {
    const pull = new Map(launch.kernels.map((kernel) => {
      const above = producers(kernel);
      return [kernel, above.length ? sum(above.map((k) => k.x ?? 0)) / above.length : width];
    }));
    const ordered = [...launch.kernels].sort((a, b) => pull.get(a) - pull.get(b));
    launch.y = y;
    for (let start = 0; start < ordered.length; start += perLine) {
      const line = ordered.slice(start, start + perLine);
      const left = (width + GUTTER - (line.length - 1) * pitch) / 2;
      line.forEach((kernel, place) => Object.assign(kernel, { x: left + place * pitch, y }));
      y += NODE.height + (start + perLine < ordered.length ? NODE.across : NODE.down);
    }
  }
  return y;
}

// An edge that skips a line enters from the side, past the kernels between its ends.
function edgePath(from, to) {
  const top = from.y + NODE.height;
  const drop = to.y - top;
  if (drop <= NODE.down) {
    return `M${from.x} ${top}C${from.x} ${top + drop * 0.7} ${to.x} ${to.y - drop * 0.7} ${to.x} ${to.y}`;
  }
  const side = from.x < to.x ? -1 : 1;
  if (Math.abs(from.x - to.x) >= NODE.width) {
    const [x, y] = [to.x + (side * NODE.width) / 2, to.y + NODE.height / 2];
    return `M${from.x} ${top}C${from.x} ${y} ${from.x} ${y} ${x} ${y}`;
  }
  const [x0, x1] = [from.x, to.x].map((x) => x + (side * NODE.width) / 2);
  const [y0, y1] = [from.y, to.y].map((y) => y + NODE.height / 2);
  const room = side > 0 ? graphWidth - Math.max(x0, x1) : Math.min(x0, x1);
  const bow = side * Math.min(16 + drop / 5, 130, 1.2 * room);
  return `M${x0} ${y0}C${x0 + bow} ${y0 + 8} ${x1 + bow} ${y1 - 8} ${x1} ${y1}`;
}

function drawNode(kernel) {
  const place = `translate(${kernel.x - NODE.width / 2} ${kernel.y})`;
  kernel.node = svg(
    "g",
    { class: `node ${kernel.kind}`, transform: place, click: () => select(kernel) },
    svg("rect", { width: NODE.width, height: NODE.height, rx: 6 }),
    svg("text", { class: "name", x: 8, y: 15 }, clipped(`${kernel.name} · ${dimensions(kernel.shape)}`, 21)),
    svg("text", { x: 8, y: 29 }, clipped(kernel.ops || kernel.kind, 23)),
  );
  return kernel.node;
}

function drawGraph() {
  const width = (graphWidth = byId("graph").clientWidth);
  const height = layOut(width);
  const edges = plan.kernels.flatMap((to) => producers(to).map((from) => [from, to]));
  const lanes = plan.launches.flatMap(({ number, y }) => [
    svg("line", { class: "rule", x2: width, y1: y - NODE.down / 2, y2: y - NODE.down / 2 }),
    svg("text", { x: 10, y: y + 22 }, String(number)),
  ]);
  const shown = edges.length > MOST_EDGES ? [] : edges;
  byId("graph").replaceChildren(svg(
    "svg",
    { width, height, role: "img", "aria-label": "The kernel graph" },
    lanes,
    shown.map(([from, to]) => svg("path", { class: "edge", d: edgePath(from, to) })),
    svg("g", { id: "selected-edges" }),
    plan.kernels.map(drawNode),
  ));
}

function markGraph() {
  const own = state.selected;
  for (const kernel of plan.kernels) {
    kernel.node.classList.toggle("selected", kernel === own);
    kernel.node.classList.toggle("dim", isDim([kernel]));
  }
  const paths = own
    ? [...producers(own).map((k) => edgePath(k, own)), ...consumers(own).map((k) => edgePath(own, k))]
    : [];
  byId("selected-edges").replaceChildren(...paths.map((d) => svg("path", { class: "edge selected", d })));
}
