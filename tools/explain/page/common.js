"use strict";

// The plan, with the links between its parts, and what the views share.

const plan = JSON.parse(document.getElementById("plan").textContent);
const tensors = new Map(plan.tensors.map((tensor) => [tensor.name, tensor]));
const writers = new Map(plan.tensors.map((tensor) => [tensor.name, []]));
const readers = new Map(plan.tensors.map((tensor) => [tensor.name, []]));

const hasRules = plan.kernels.every((kernel) => kernel.rules || kernel.kind === "task");
const NO_RULES = "A saved plan does not keep the rules of each kernel. Plan the model again to see them.";

plan.launches.forEach((launch, number) => Object.assign(launch, { number, kernels: [], live: 0 }));
plan.kernels.forEach((kernel, number) => {
  const error = kernel.measured && kernel.predicted ? kernel.measured / kernel.predicted : null;
  Object.assign(kernel, { number, error });
  plan.launches[kernel.launch].kernels.push(kernel);
  for (const name of kernel.writes) writers.get(name).push(kernel);
  for (const name of kernel.reads) readers.get(name).push(kernel);
});
for (const launch of plan.launches) {
  launch.measured = total(launch.kernels, "measured");
  launch.heaviest = launch.kernels.reduce((a, b) => (b.predicted > a.predicted ? b : a));
}
// In its first launch, a buffer that overwrites another takes no bytes of its own.
for (const { live: [first, last], bytes, overwrites } of plan.buffers) {
  for (let at = first + Boolean(overwrites); at <= last; at += 1) plan.launches[at].live += bytes;
}
plan.peak = plan.launches.reduce((a, b) => (b.live > (a?.live ?? 0) ? b : a), null);

// `found` has the kernels that the search finds, or is null with no search. `current` is the name
// of the selected buffer or rule.
const state = { view: "graph", selected: null, search: "", found: null, current: null, sorts: {} };

function liveAt(launch) {
  return plan.buffers.filter(({ live: [first, last] }) => first <= launch && launch <= last);
}

// The kernel of a launch that has most to do with a buffer.
function userOf({ name }, launch) {
  const users = [...writers.get(name), ...readers.get(name)];
  return users.find((kernel) => kernel.launch === launch.number) ?? launch.heaviest;
}

function total(items, key) {
  return sum(items.map((item) => item[key]));
}

function sum(values) {
  return values.reduce((sofar, value) => sofar + (value ?? 0), 0);
}

function scaled(value, units) {
  const [scale, unit] = units.find(([least]) => value >= least) ?? units.at(-1);
  const number = value / scale;
  return `${number >= 100 ? Math.round(number) : Number(number.toPrecision(3))} ${unit}`;
}

const TIMES = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]];
const BYTES = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]];
const FLOPS = [[1e12, "TFLOP"], [1e9, "GFLOP"], [1e6, "MFLOP"], [1e3, "kFLOP"], [1, "FLOP"]];
const duration = (seconds) => (seconds ? scaled(seconds, TIMES) : "–");
const memory = (bytes) => scaled(bytes, BYTES);
const work = (flops) => scaled(flops, FLOPS);
const dimensions = (shape) => shape.join("×") || "scalar";
const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const byId = (id) => document.getElementById(id);
const isDim = (kernels) => state.found !== null && !kernels.some((k) => state.found.has(k));

// A string among the children becomes text, never markup.
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "click") element.addEventListener("click", value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}
