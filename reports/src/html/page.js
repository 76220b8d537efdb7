// The filters, the matrix and the list. Only one page of cases is in the document at a time.

const PAGE = 50;
const MOST_CAUSES = 100;
// A passing share from here on is shown as close to its limit.
const NEAR = 0.75;
// In the order of the list: each status with its sign and its tone.
const LOOKS = {
  fail: ["✗", "bad"], not_run: ["?", "bad"], flaky: ["~", "near"], ignored: ["!", "near"], known: ["!", "near"],
  pass: ["✓", "good"], unsupported: ["–", "idle"], skipped: ["–", "idle"],
};
const ORDER = Object.keys(LOOKS);
const PLACES = { hardware: "hardware", emulated: "emulated", cpu: "CPU" };

const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("data").textContent);
const cases = run.cases.map(([id, subject, column, status, cause, details, outputs]) => ({
  id, subject, column, cause, details, outputs,
  status: run.statuses[status],
  rank: ORDER.indexOf(run.statuses[status]),
  share: outputs.length ? Math.max(...outputs.map((output) => output[4])) : null,
}));
cases.sort((a, b) => a.rank - b.rank || (b.share ?? 1e9) - (a.share ?? 1e9));

const unfiltered = () => ({ text: "", share: "", status: "", cell: "", cause: "" });
// The filters are kept in the address, so that a view can be reloaded or passed on.
let filters = { ...unfiltered(), ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
let [shown, page] = [[], 0];

const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const number = (x) => (x >= 1000 ? whole(Math.round(x)) : x.toFixed(x > 1 && x < 1.01 ? 3 : 2));
const signed = (status) => `${LOOKS[status][0]} ${status.replace("_", " ")}`;
const cellOf = (it) => `${it.subject}.${it.column}`;
const place = ({ execution }) => html("span", { class: `place ${execution}` }, PLACES[execution]);

function groups(items, key) {
  const found = new Map();
  for (const item of items) found.get(key(item))?.push(item) ?? found.set(key(item), [item]);
  return found;
}

// A button that sets one filter to `value`, or clears it again.
function toggle(filter, value, tone, ...children) {
  const attributes = { type: "button", id: `${filter}-${value}`, class: tone, "aria-pressed": filters[filter] === value };
  const button = html("button", attributes, ...children);
  button.onclick = () => {
    filters[filter] = filters[filter] === value ? "" : value;
    update();
    (filter === "cell" && filters.cell ? byId("cases") : byId(button.id))?.focus();
  };
  return button;
}

function matrixCell(key, own, name) {
  if (!own) return html("td", { class: "quiet" }, "none");
  const counts = [...groups(own, (it) => it.status)];
  const share = own.find((it) => it.status === "pass" && it.share !== null)?.share;
  const tone = LOOKS[counts[0][0]][1];
  const words = counts.map(([status, those]) => `${whole(those.length)} ${status.replace("_", " ")}`).join(", ");
  const button = toggle("cell", key, tone === "good" && share >= NEAR ? "near" : tone, `${LOOKS[counts[0][0]][0]} ${words}`);
  if (share !== undefined) {
    button.append(html("span", {}, number(share)), html("span", { class: "bar", style: `width: ${share * 100}%` }));
  }
  button.setAttribute("aria-label", `${name}: ${words}${share === undefined ? "" : `, share ${number(share)}`}`);
  return html("td", {}, button);
}

function showMatrix(taken) {
  const cells = groups(taken, cellOf);
  const columnName = ({ name, runner }) => (runner ? `${name} on ${runner}` : name);
  const heads = () => run.columns.map((column) => html("th", { scope: "col" }, columnName(column), " ", place(column)));
  const rows = run.subjects.flatMap((subject, row) => {
    const keys = run.columns.map((_, column) => `${row}.${column}`);
    const name = (column) => `${subject}, ${columnName(column)}, ${PLACES[column.execution]}`;
    const own = keys.map((key, column) => matrixCell(key, cells.get(key), name(run.columns[column])));
    return keys.some((key) => cells.has(key)) ? html("tr", {}, html("th", { scope: "row" }, subject), own) : [];
  });
  const head = () => html("thead", {}, html("tr", {}, html("th", { scope: "col" }, "op"), heads()));
  // A long and narrow matrix stands in two halves, so that the cases stay near.
  const half = Math.ceil(rows.length / 2);
  const parts = run.columns.length <= 2 && rows.length > 10 ? [rows.slice(0, half), rows.slice(half)] : [rows];
  byId("matrix").replaceChildren(...parts.map((part) => html("table", {}, head(), html("tbody", {}, part))));
}

function showCauses(taken) {
  const causes = [...groups(taken.filter((it) => it.status === "fail" && it.cause !== null), (it) => it.cause)];
  const items = causes.slice(0, MOST_CAUSES).map(([cause, own]) => {
    const [subject, message] = run.causes[cause];
    const count = html("span", { class: "badge bad" }, `✗ ${plural(own.length, "case")}`);
    return html("li", {}, toggle("cause", `${cause}`, "", count, html("b", {}, subject), html("span", {}, message)));
  });
  if (causes.length > MOST_CAUSES) items.push(html("li", {}, `and ${whole(causes.length - MOST_CAUSES)} more`));
  byId("failures").hidden = !items.length;
  byId("causes").replaceChildren(...items);
}

function caseBody({ details, outputs }) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const rows = outputs.map(([name, dtype, elements, wrong, share, ulps]) =>
    row("td", [name, dtype, whole(elements), whole(wrong), number(share), number(ulps)]));
  const head = row("th", ["output", "dtype", "elements", "wrong", "share of budget", "RMS error in ULPs"]);
  const plots = outputs.filter((output) => output[6]).map(([name, , , wrong, , , errors]) => {
    const caption = wrong ? `Where ${name} is wrong` : `Where ${name} is more than two deviations off`;
    return html("div", { class: "plots" }, errorMap(caption, errors), histogram(errors));
  });
  const table = rows.length ? html("div", { class: "scroll" }, html("table", {}, head, rows)) : null;
  const text = details || !table ? html("pre", {}, details || "Nothing more is recorded.") : null;
  return html("div", { class: "body" }, text, table, plots);
}

function caseRow(it, at) {
  const badge = html("span", { class: `badge ${LOOKS[it.status][1]}` }, signed(it.status));
  const share = html("span", { class: "share" }, it.share === null ? "" : `share ${number(it.share)}`);
  const warned = it.status === "pass" && it.details ? html("span", { class: "badge near" }, "! see note") : null;
  const name = html("code", {}, it.id, " ", warned);
  const row = html("details", {}, html("summary", {}, badge, name, place(run.columns[it.column]), share));
  const fill = () => row.children.length === 1 && row.append(caseBody(it));
  row.ontoggle = fill;
  if (at === 0 && it.status === "fail") {
    row.open = true;
    fill();
  }
  return row;
}

function showPage(wanted) {
  const pages = Math.max(1, Math.ceil(shown.length / PAGE));
  page = Math.min(Math.max(wanted, 0), pages - 1);
  const rows = shown.slice(page * PAGE, (page + 1) * PAGE).map(caseRow);
  byId("list").replaceChildren(...(rows.length ? rows : [html("p", {}, "No case matches these filters.")]));
  byId("page").textContent = `Page ${whole(page + 1)} of ${whole(pages)}`;
  byId("page").parentNode.hidden = pages === 1;
  byId("previous").setAttribute("aria-disabled", page === 0);
  byId("next").setAttribute("aria-disabled", page === pages - 1);
}

function update() {
  const { text, share, status, cell, cause } = filters;
  const words = text.toLowerCase().match(/\S+/g) ?? [];
  const has = (it) => (word) => (it.words ??= `${it.id} ${it.details}`.toLowerCase()).includes(word);
  const found = cases.filter((it) => (!share || it.share >= share) && words.every(has(it)));
  const taken = found.filter((it) => !status || it.status === status);
  shown = taken.filter((it) => (!cell || cellOf(it) === cell) && (!cause || `${it.cause}` === cause));

  const counts = groups(found, (it) => it.status);
  const chip = (name) => toggle("status", name, LOOKS[name][1], `${signed(name)} ${whole(counts.get(name)?.length ?? 0)}`);
  byId("statuses").replaceChildren(...ORDER.filter((name) => counts.has(name) || name === status).map(chip));
  showCauses(taken);
  showMatrix(taken);
  showPage(0);
  byId("count").textContent = `${whole(shown.length)} of ${whole(cases.length)}, the worst first`;
  const address = new URLSearchParams(Object.entries(filters).filter(([, value]) => value));
  // A sandboxed frame has no history to write to.
  try { history.replaceState(null, "", `#${address}`); } catch {}
}

function showRun() {
  const [word, ...rest] = run.headline.split(": ");
  const [sign, tone] = LOOKS[["pass", "fail", "not_run"][run.outcome]];
  document.title = `te-check: ${word}`;
  filled(byId("outcome"), { class: `badge ${tone}` }, [`${sign} ${word}`]);
  byId("headline").textContent = rest.join(": ");
  byId("settings").textContent = `Started ${run.started} · level ${run.level ?? "all"} · seed ${run.seed} · te-check ${run.tool}`;
  const items = (lines) => lines.map((line) => html("li", {}, line));
  byId("missing").append(...items(run.missing.map((gap) => `Missing: ${gap}`)));
  const changes = run.changes.map(([title, ids]) => [`Against the baseline, ${title}`, ids]);
  for (const [title, lines] of [...changes, ["Remarks", run.remarks], ["Devices and versions", run.targets]]) {
    const section = html("details", { open: "" }, html("summary", {}, title), html("ul", {}, items(lines)));
    if (lines.length) byId("notes").append(section);
  }
}

const inputs = ["text", "share"];
function reset() {
  inputs.forEach((name) => (byId(name).value = filters[name]));
  update();
}
for (const name of inputs) {
  byId(name).oninput = () => {
    filters[name] = byId(name).value;
    update();
  };
}
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).onclick = () => {
    showPage(page + step);
    byId("cases").focus();
  };
}
byId("clear").onclick = () => {
  filters = unfiltered();
  reset();
};
byId("skip").onclick = (event) => {
  event.preventDefault();
  byId("cases").focus();
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === byId("text")) return;
  event.preventDefault();
  byId("text").focus();
};
showRun();
reset();
