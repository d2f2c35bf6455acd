// How the rules led to a kernel: each value's derivation, and the e-graph around that value.

const EGRAPH = { letter: 6.6, node: 22, inset: 7, label: 15, across: 14, down: 34 };

function stepItem(step) {
  const how = { reversed: ", from right to left", fold: ", at compile time" }[step.kind] ?? "";
  const sides = step.facts ?? (step.kind === "fold" ? [step.before] : [step.before, `= ${step.after}`]);
  return html(
    "li",
    {},
    html("b", {}, step.rule),
    html("span", { class: "note" }, ` ${step.promise}${how}`),
    sides.map((side) => html("code", {}, side)),
  );
}

function derivationItems(derivation) {
  const end = (label, text) => html("p", {}, html("span", { class: "note" }, label), html("code", {}, text));
  if (!derivation.steps.length) return [end("as in the source", derivation.source)];
  return [
    end("source", derivation.source),
    html("ol", { class: "steps" }, derivation.steps.map(stepItem)),
    end("chosen", derivation.chosen),
  ];
}

// Puts each e-class in a row beneath all that need it, but for those that it needs in turn.
function rowsOf(classes) {
  const [order, seen] = [[], new Set()];
  const operands = (at) => classes[at].nodes.flatMap((node) => node.operands).filter((x) => x >= 0);
  (function visit(at) {
    seen.add(at);
    for (const operand of operands(at)) if (!seen.has(operand)) visit(operand);
    order.unshift(at);
  })(0);
  const depths = classes.map(() => 0);
  order.forEach((at, place) => {
    for (const operand of operands(at)) {
      if (order.indexOf(operand) > place) depths[operand] = Math.max(depths[operand], depths[at] + 1);
    }
  });
  const rows = [];
  for (const at of seen) (rows[depths[at]] ??= []).push(at);
  return rows;
}

function drawEGraph(classes) {
  const { letter, node: tall, inset, label, across, down } = EGRAPH;
  const boxes = classes.map(({ name, nodes, hidden }) => {
    const caption = [clipped(name, 44), hidden && `+${hidden} more`].filter(Boolean).join(" · ");
    const widths = nodes.map((node) => node.op.length * letter + 2 * inset);
    const width = Math.max(sum(widths) + inset * (nodes.length + 1), caption.length * 6 + 2 * inset);
    const top = caption ? label + 3 : inset;
    return { caption, widths, width, top, height: top + (nodes.length ? tall + inset : 4) };
  });
  const rows = rowsOf(classes);
  const lengthOf = (row) => sum(row.map((at) => boxes[at].width + across));
  const width = Math.max(...rows.map(lengthOf)) + across;
  let height = down / 3;
  for (const row of rows) {
    let x = (width - lengthOf(row) + across) / 2;
    for (const at of row) {
      Object.assign(boxes[at], { x, y: height });
      x += boxes[at].width + across;
    }
    height += Math.max(...row.map((at) => boxes[at].height)) + down;
  }
  const [frames, edges, members] = [[], [], []];
  classes.forEach(({ name, type, nodes }, at) => {
    const box = boxes[at];
    frames.push(svg(
      "g",
      { class: at ? "eclass" : "eclass own" },
      svg("title", {}, [name, type].filter(Boolean).join(": ")),
      svg("rect", { x: box.x, y: box.y, width: box.width, height: box.height, rx: 8 }),
      svg("text", { x: box.x + inset, y: box.y + label - 1 }, box.caption),
    ));
    let x = box.x + inset;
    nodes.forEach((node, place) => {
      const [wide, y] = [box.widths[place], box.y + box.top];
      const marks = `${node.is_chosen ? " chosen" : ""}${node.is_source ? " source" : ""}`;
      members.push(svg(
        "g",
        { class: `enode${marks}` },
        svg("title", {}, node.is_source ? "in the source" : `built by ${node.rule}`),
        svg("rect", { x, y, width: wide, height: tall, rx: 4 }),
        svg("text", { x: x + inset, y: y + 15 }, node.op),
      ));
      node.operands.forEach((operand, number) => {
        const [x0, y0] = [x + (wide * (number + 1)) / (node.operands.length + 1), y + tall];
        const to = boxes[operand];
        const end = to && Math.min(Math.max(x0, to.x + 12), to.x + to.width - 12);
        let [d, kind] = [`M${x0} ${y0}v14`, "cut"];
        if (to?.y > box.y) [d, kind] = [`M${x0} ${y0}C${x0} ${y0 + down} ${end} ${to.y - down * 0.8} ${end} ${to.y}`, ""];
        else if (to) [d, kind] = [`M${x0} ${y}L${end} ${to.y + to.height}`, "back"];
        edges.push(svg("path", { class: `operand${marks} ${kind}`, d }));
      });
      x += wide + inset;
    });
  });
  const attributes = { width, height: height - down / 2, role: "img", "aria-label": "The e-graph around the value" };
  return svg("svg", attributes, frames, edges, members);
}

function showEGraph(derivation) {
  const key = "A dashed box is an e-class: its members are equal. Orange is chosen, and grey is the source's. "
    + "Point at any other to see the rule that built it. A line leads to an operand, and is dashed if that is above.";
  const dialog = html(
    "dialog",
    { id: "egraph", "aria-label": `The e-graph around ${derivation.name}` },
    html("div", { class: "bar" }, html("h2", {}, clipped(derivation.name, 80)), html("button", { click: () => dialog.close() }, "Close")),
    html("div", { class: "halves" },
      html("div", { class: "derivation" }, derivationItems(derivation)),
      html("div", { class: "drawing" }, drawEGraph(derivation.egraph), html("p", { class: "note" }, key))),
  );
  dialog.addEventListener("close", () => dialog.remove());
  // The page's own keys stay out of it, so that Escape closes it and the arrows scroll it.
  dialog.addEventListener("keydown", (event) => event.stopPropagation());
  document.body.append(dialog);
  dialog.showModal();
}

function derivationPart(kernel) {
  if (plan.derivations === null) {
    return part("Derivation", "div", { id: "derivation" }, [html("p", { class: "note" }, NO_RULES)]);
  }
  const values = (kernel.values ?? []).map((at) => plan.derivations[at]);
  const items = values.map((derivation) => html(
    "details",
    { class: "derivation" },
    html("summary", {}, derivation.name, html("span", { class: "note" }, ` ${derivation.source.split("(")[0]}, ${counted(derivation.steps.length, "step")}`)),
    derivationItems(derivation),
    html("button", { click: () => showEGraph(derivation) }, "Show the e-graph"),
  ));
  const fusion = (kernel.fusion ?? []).map(stepItem);
  if (fusion.length) {
    const summary = html("summary", {}, "Fusion", html("span", { class: "note" }, ` ${counted(fusion.length, "step")}`));
    items.push(html("details", { class: "derivation" }, summary, html("ol", { class: "steps" }, fusion)));
  }
  return part("Derivation", "div", { id: "derivation" }, items);
}
