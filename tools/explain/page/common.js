"use strict";

// The plan, with the links between its parts, and what the views share.

const plan = JSON.parse(document.getElementById("plan").textContent);
const tensors = new Map(plan.tensors.map((tensor) => [tensor.name, tensor]));
const writers = new Map(plan.tensors.map((tensor) => [tensor.name, []]));
const readers = new Map(plan.tensors.map((tensor) => [tensor.name, []]));

plan.launches.forEach((launch, number) => Object.assign(launch, { number, kernels: [] }));
for (const kernel of plan.kernels) {
  plan.launches[kernel.launch].kernels.push(kernel);
  for (const name of kernel.writes) writers.get(name).push(kernel);
  for (const name of kernel.reads) readers.get(name).push(kernel);
}
for (const launch of plan.launches) {
  launch.predicted = sum(launch.kernels.map((kernel) => kernel.predicted));
  launch.heaviest = launch.kernels.reduce((a, b) => (b.predicted > a.predicted ? b : a));
}

// The selected kernel, and the kernels that the search finds, or null with no search.
const state = { selected: null, found: null };

function sum(values) {
  return values.reduce((total, value) => total + (value ?? 0), 0);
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
