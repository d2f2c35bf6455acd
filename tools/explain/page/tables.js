// The tables of kernels, of a launch's buffers and of rules. A heading sorts, and then reverses.

const ratio = (value) => (value ? `${value.toFixed(2)}×` : "–");
const kernelCell = (kernel) => html("span", { class: `kind ${kernel.kind}` }, `${kernel.name} · ${kernel.ops || kernel.kind}`);

// A column sorts by its `key`, greatest first unless it `rises`. A row with no key comes last.
const TABLES = {
  kernels: {
    items: () => plan.kernels.filter((kernel) => !isDim([kernel])),
    isSelected: (kernel) => kernel === state.selected,
    open: (kernel) => select(kernel),
    columns: {
      kernel: { key: (kernel) => kernel.number, text: kernelCell, rises: true },
      launch: { key: (kernel) => kernel.launch, rises: true },
      predicted: { key: (kernel) => kernel.predicted, text: (kernel) => duration(kernel.predicted) },
      measured: { key: (kernel) => kernel.measured, text: (kernel) => duration(kernel.measured) },
      error: {
        about: "Measured over predicted. The furthest from 1 comes first.",
        key: (kernel) => kernel.error && Math.abs(Math.log(kernel.error)),
        text: (kernel) => ratio(kernel.error),
      },
    },
  },
  buffers: {
    items: () => liveAt(state.selected?.launch),
    note: () => {
      const launch = plan.launches[state.selected?.launch];
      const where = launch && `launch ${launch.number}${launch === plan.peak ? ", the peak" : ""}`;
      return launch && `Live in ${where}: ${memory(launch.live)} in ${counted(liveAt(launch.number).length, "buffer")}.`;
    },
    isSelected: (buffer) => buffer.name === state.current,
    open: (buffer) => {
      state.current = buffer.name;
      select(userOf(buffer, plan.launches[state.selected.launch]));
    },
    columns: {
      buffer: { key: (buffer) => plan.buffers.indexOf(buffer), text: describeBuffer, rises: true },
      size: { key: (buffer) => buffer.bytes, text: (buffer) => memory(buffer.bytes) },
      offset: { key: (buffer) => buffer.offset, rises: true },
      launches: { key: (buffer) => buffer.live[0], text: (buffer) => buffer.live.join("–"), rises: true },
    },
  },
  rules: {
    items: () => ruleUses,
    note: () => (hasRules ? "A click lists the kernels whose derivations use the rule." : NO_RULES),
    isSelected: (rule) => rule.name === state.current,
    open: (rule) => {
      state.current = rule.name;
      find("rule", rule.name);
    },
    columns: {
      rule: { key: (rule) => ruleUses.indexOf(rule), text: (rule) => rule.name, rises: true },
      kernels: { key: (rule) => rule.kernels.length },
      predicted: { key: (rule) => rule.predicted, text: (rule) => duration(rule.predicted) },
      measured: { key: (rule) => rule.measured, text: (rule) => duration(rule.measured) },
    },
  },
};

const ruleUses = [...new Set(plan.kernels.flatMap((kernel) => kernel.rules ?? []))].sort().map((name) => {
  const kernels = plan.kernels.filter((kernel) => kernel.rules?.includes(name));
  return { name, kernels, predicted: total(kernels, "predicted"), measured: total(kernels, "measured") };
});

function describeBuffer(buffer) {
  const { dtype, shape } = tensors.get(buffer.name);
  const place = buffer.overwrites ? `, in place of ${buffer.overwrites}` : "";
  return `${buffer.name} · ${dtype} ${dimensions(shape)}${place}`;
}

function sortOf(view) {
  const { columns } = TABLES[view];
  const sort = state.sorts[view] ?? "";
  const name = sort.replace(/^-/, "");
  return Object.hasOwn(columns, name) ? [name, sort !== name] : [Object.keys(columns)[0], false];
}

// The rows of a table, as they are on screen.
function rowsIn(view) {
  const [name, isReversed] = sortOf(view);
  const { key, rises = false } = TABLES[view].columns[name];
  const sign = rises === isReversed ? -1 : 1;
  const isBlank = (item) => (key(item) ?? null) === null;
  return [...TABLES[view].items()].sort((a, b) => isBlank(a) - isBlank(b) || sign * (key(a) - key(b)));
}

function sortBy(view, name) {
  const [old, isReversed] = sortOf(view);
  state.sorts[view] = old === name && !isReversed ? `-${name}` : name;
  drawTable();
  byId("table").scrollTop = 0;
  remember();
}

function drawTable() {
  const { view } = state;
  if (view === "graph") return byId("table").replaceChildren();
  const { columns, note, isSelected, open } = TABLES[view];
  const [sorted, isReversed] = sortOf(view);
  const headings = Object.entries(columns).map(([name, { rises = false, about = "" }]) => {
    const order = rises === isReversed ? "descending" : "ascending";
    const button = html("button", { click: () => sortBy(view, name), title: about }, name);
    return html("th", name === sorted ? { "aria-sort": order } : {}, button);
  });
  const rows = rowsIn(view).map((item) => html(
    "tr",
    { class: isSelected(item) ? "selected" : "", click: () => open(item) },
    Object.values(columns).map(({ key, text = (x) => String(key(x)) }) => html("td", {}, text(item))),
  ));
  byId("table").replaceChildren(
    html("p", { class: "note", id: "table-note" }, note?.() ?? ""),
    html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, rows)),
  );
}
