// For a watched program: a table for each phase of the step, with a row for each layer and a column for each op.

const layerOf = (it) => it.call?.join(".");
const layerName = (layer) => run.layers[layer] || "(the model)";

function layerCell(key, own, name) {
  if (!own) return html("td", {});
  const share = own.reduce((most, it) => (it.status === "pass" ? Math.max(most, it.share ?? 0) : most), 0);
  const [sign, tone] = LOOKS[own[0].status];
  const worst = own.filter((it) => it.status === own[0].status).length;
  const button = toggle("layer", key, tone === "good" && share >= NEAR ? "near" : tone, `${sign} ${whole(worst)}`);
  const counts = [...groups(own, (it) => it.status)].map(([status, those]) => `${whole(those.length)} ${status.replace("_", " ")}`);
  button.title = `${name}: ${counts.join(", ")}, share ${number(share)}`;
  button.setAttribute("aria-label", button.title);
  return html("td", {}, button);
}

function showLayers(taken) {
  const watched = taken.filter((it) => it.call);
  const cells = groups(watched, layerOf);
  const phases = [...groups(watched, (it) => it.call[0])].sort((a, b) => a[0] - b[0]);
  const tables = phases.map(([phase, own]) => {
    // Layers and ops are numbered in the order of execution.
    const [layers, ops] = [1, 2].map((part) => [...new Set(own.map((it) => it.call[part]))].sort((a, b) => a - b));
    const head = html("tr", {}, html("th", { scope: "col" }, "layer"), ops.map((op) => html("th", { scope: "col" }, run.subjects[op])));
    const rows = layers.map((layer) => html("tr", {}, html("th", { scope: "row" }, layerName(layer)), ops.map((op) => {
      const key = `${phase}.${layer}.${op}`;
      return layerCell(key, cells.get(key), `${layerName(layer)}, ${run.subjects[op]}, ${run.phases[phase]}`);
    })));
    const table = html("table", {}, html("thead", {}, head), html("tbody", {}, rows));
    const isOpen = own.some((it) => it.status === "fail") || phases.length === 1 || !watched.some((it) => it.status === "fail");
    return html("details", isOpen ? { open: "" } : {}, html("summary", {}, run.phases[phase]), html("div", { class: "scroll" }, table));
  });
  byId("layers").parentNode.hidden = !tables.length;
  byId("layers").replaceChildren(...tables);
}
