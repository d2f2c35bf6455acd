// The search, and the part of the state that the address holds.

// What a kernel can be found by. `rule:NAME` finds those that have exactly that name.
const TERMS = {
  kernel: (kernel) => [kernel.name],
  rule: (kernel) => kernel.rules ?? [],
  source: (kernel) => kernel.sources,
  tensor: (kernel) => [...kernel.reads, ...kernel.writes],
  op: (kernel) => kernel.operations,
  kind: (kernel) => [kernel.kind],
};

for (const kernel of plan.kernels) {
  kernel.names = Object.values(TERMS).flatMap((names) => names(kernel));
  kernel.text = [...kernel.names, kernel.shape.join("x"), dimensions(kernel.shape)].join("\n").toLowerCase();
}

// A whole name finds only what has it. Of any other text, each word may be part of a name.
function matching(text) {
  const [, term, name] = text.match(/^(\w+):(.*)$/s) ?? [];
  if (Object.hasOwn(TERMS, term)) return plan.kernels.filter((kernel) => TERMS[term](kernel).includes(name));
  const named = plan.kernels.filter((kernel) => kernel.names.includes(text.trim()));
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  return named.length ? named : plan.kernels.filter((kernel) => words.every((word) => kernel.text.includes(word)));
}

function search(text, preferred = state.selected) {
  const found = matching(text);
  state.search = byId("search").value = text;
  state.found = text.trim() ? new Set(found) : null;
  byId("found").textContent = state.found ? `${found.length} of ${plan.kernels.length}` : "";
  select(found.includes(preferred) ? preferred : found[0] ?? preferred);
}

function find(term, name) {
  state.view = "kernels";
  search(`${term}:${name}`);
}

function remember() {
  const { view, search: text, selected, sorts } = state;
  const fields = Object.entries({ view, kernel: selected?.name, search: text, sort: sorts[view] });
  history.replaceState(null, "", `#${new URLSearchParams(fields.filter(([, value]) => value))}`);
}

function recall() {
  const fields = new URLSearchParams(location.hash.slice(1));
  state.view = Object.hasOwn(TABLES, fields.get("view")) ? fields.get("view") : "graph";
  state.sorts[state.view] = fields.get("sort");
  const named = plan.kernels.find((kernel) => kernel.name === fields.get("kernel"));
  search(fields.get("search") ?? "", named ?? plan.kernels[0] ?? null);
  if (named && named !== state.selected) select(named);
}
