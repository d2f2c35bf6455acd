// All that is known of the selected kernel.

let language = "kernel IR";

function part(title, tag, attributes, items) {
  return items.length ? [html("h3", {}, title), html(tag, attributes, items)] : [];
}

function findButton(term, name) {
  return html("button", { click: () => find(term, name) }, name);
}

// A tensor, whose name finds all the kernels that have it, with a link to the first of `neighbours`.
function tensorItem(name, neighbours, preposition) {
  const { role, dtype, shape, encoding } = tensors.get(name);
  const links = neighbours.get(name).slice(0, 1).map((next) => (
    html("button", { click: () => select(next) }, `${preposition} ${next.name}`)
  ));
  const layout = encoding ? ` as ${encoding.split("(")[0]}` : "";
  const type = html("span", { class: "note" }, `${role} ${dtype} ${dimensions(shape)}${layout} `);
  return html("li", {}, findButton("tensor", name), type, links);
}

function codePart(kernel) {
  const texts = plan.code[kernel.routine];
  if (!texts) return [];
  const sharers = plan.kernels.filter((other) => other.routine === kernel.routine).length;
  const listing = html("pre", { id: "code", tabindex: 0 });
  const show = (name) => {
    language = name;
    listing.textContent = texts[name];
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === name);
  };
  const tabs = Object.keys(texts).map((name) => html("button", { click: () => show(name) }, name));
  show(language);
  const title = sharers > 1 ? `Code, shared by ${sharers} kernels` : "Code";
  return [...part(title, "div", { class: "chips" }, tabs), listing];
}

function drawDetails() {
  const kernel = state.selected;
  if (!kernel) return byId("details").replaceChildren(html("p", { class: "note" }, "No kernel is selected."));
  const launch = plan.launches[kernel.launch];
  const company = launch.kernels.length > 1 ? ` with ${counted(launch.kernels.length - 1, "other")}` : "";
  const facts = [
    `launch ${launch.number}${company} on ${launch.device}`,
    work(kernel.flops),
    kernel.predicted && `predicted ${duration(kernel.predicted)}`,
    kernel.measured && `measured ${duration(kernel.measured)}${company && ` of the launch's ${duration(launch.measured)}`}`,
  ];
  byId("details").replaceChildren(
    html("h2", { class: `kind ${kernel.kind}` }, `${kernel.name} · ${kernel.kind} ${dimensions(kernel.shape)}`),
    html("p", {}, kernel.cause ? `copied: ${kernel.cause}` : kernel.ops),
    html("p", { class: "note" }, facts.filter(Boolean).join(" · ")),
    ...part("Source operations", "ul", { id: "sources" }, kernel.sources.map((name) => html("li", {}, findButton("source", name)))),
    ...part("Rules", "div", { id: "rules", class: "chips" }, (kernel.rules ?? []).map((name) => findButton("rule", name))),
    ...part("Reads", "ul", {}, kernel.reads.map((name) => tensorItem(name, writers, "from"))),
    ...part("Writes", "ul", {}, kernel.writes.map((name) => tensorItem(name, readers, "to"))),
    ...derivationPart(kernel),
    ...codePart(kernel),
  );
}
