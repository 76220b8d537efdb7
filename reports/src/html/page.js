// The causes, the matrix and the list, all drawn from the cases that the filters keep.
// Only one page of cases is in the document at a time.

const PAGE = 50;
// A longer list of reasons for `unsupported` starts closed, so that the matrix stays near.
const MOST_OPEN_REASONS = 8;
// A passing share from here on is shown as close to its limit.
const NEAR = 0.75;
// In the order of the list: each status with its sign and its tone.
const LOOKS = {
  fail: ["✗", "bad"], not_run: ["?", "bad"], flaky: ["~", "near"], ignored: ["!", "near"], known: ["!", "near"],
  pass: ["✓", "good"], unsupported: ["–", "idle"], skipped: ["–", "idle"],
};
const ORDER = Object.keys(LOOKS);
const INPUTS = ["text", "share"];
const PLACES = { hardware: "hardware", emulated: "emulated", cpu: "CPU", file: "case file" };

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const run = data.run;
const cases = data.cases.map(([id, subject, column, status, cause, message, reason, details, repeat, outputs, leftOut, call]) => ({
  id, subject, column, cause, message, reason, details, repeat, outputs, leftOut, call,
  status: run.statuses[status],
  rank: ORDER.indexOf(run.statuses[status]),
  share: outputs.length ? Math.max(...outputs.map((output) => output[4])) : null,
}));
// The data has the most serious failure first, or watched calls in the order of execution. The sort keeps that order.
cases.sort((a, b) => a.rank - b.rank || (a.status === "pass" && !a.call ? (b.share ?? 0) - (a.share ?? 0) : 0));

let filters = new Map();
let [shown, page] = [[], 0];

const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const number = (x) => (x >= 1000 ? whole(Math.round(x)) : x.toFixed(x > 1 && x < 1.01 ? 3 : 2));
const signed = (status) => `${LOOKS[status][0]} ${status.replace("_", " ")}`;
const lacksOp = (it) => it.reason !== null && run.reasons[it.reason][1];
const cellOf = (it) => `${it.subject}.${it.column}`;
const columnName = ({ name, runner }) => (runner ? `${name} on ${runner}` : name);
const place = ({ execution }) => html("span", { class: `place ${execution}` }, PLACES[execution]);

function groups(items, key) {
  const found = new Map();
  for (const item of items) found.get(key(item))?.push(item) ?? found.set(key(item), [item]);
  return found;
}

function setFilter(name, value) {
  if (value) filters.set(name, value);
  else filters.delete(name);
  update();
}

// A button that sets one filter to `value`, or clears it again.
function toggle(filter, value, tone, ...children) {
  const attributes = { type: "button", id: `${filter}-${value}`, class: tone, "aria-pressed": filters.get(filter) === value };
  const button = html("button", attributes, ...children);
  button.onclick = () => {
    setFilter(filter, filters.get(filter) === value ? "" : value);
    byId(button.id)?.focus();
  };
  return button;
}

function matrixCell(key, own, name) {
  if (!own) return html("td", { class: "quiet" }, "none");
  const counts = [...groups(own, (it) => it.status)];
  const share = own.find((it) => it.status === "pass" && it.share !== null)?.share;
  const tone = LOOKS[counts[0][0]][1];
  const leftOut = [...new Set(own.flatMap((it) => it.leftOut))];
  const words = counts.map(([status, those]) => `${whole(those.length)} ${status.replace("_", " ")}`).join(", ")
    + (leftOut.length ? ` (${leftOut.join(", ")} left out)` : "");
  const button = toggle("cell", key, tone === "good" && share >= NEAR ? "near" : tone, `${LOOKS[counts[0][0]][0]} ${words}`);
  if (share !== undefined) {
    button.append(html("span", {}, number(share)), html("span", { class: "bar", style: `width: ${share * 100}%` }));
  }
  button.setAttribute("aria-label", `${name}: ${words}${share === undefined ? "" : `, share ${number(share)}`}`);
  return html("td", {}, button);
}

function showMatrix(taken) {
  const cells = groups(taken, cellOf);
  // Ops that the backends do not have are named among the reasons for `unsupported`.
  const present = new Set(taken.filter((it) => !lacksOp(it)).map((it) => it.subject));
  const heads = () => run.columns.map((column) => html("th", { scope: "col" }, columnName(column), " ", place(column)));
  const rows = run.subjects.flatMap((subject, row) => {
    const keys = run.columns.map((_, column) => `${row}.${column}`);
    const name = (column) => `${subject}, ${columnName(column)}, ${PLACES[column.execution]}`;
    const own = keys.map((key, column) => matrixCell(key, cells.get(key), name(run.columns[column])));
    return present.has(row) ? html("tr", {}, html("th", { scope: "row" }, subject), own) : [];
  });
  const head = () => html("thead", {}, html("tr", {}, html("th", { scope: "col" }, "op"), heads()));
  // A long and narrow matrix stands in two halves, so that the cases stay near.
  const half = Math.ceil(rows.length / 2);
  const parts = run.columns.length <= 2 && rows.length > 10 ? [rows.slice(0, half), rows.slice(half)] : [rows];
  byId("matrix").parentNode.hidden = !rows.length;
  byId("matrix").replaceChildren(...parts.map((part) => html("table", {}, head(), html("tbody", {}, part))));
}

// Each cause stands under the message of its worst case among those that are shown.
function showCauses(taken) {
  const failed = taken.filter((it) => it.status === "fail" && it.cause !== null);
  const items = [...groups(failed, (it) => it.cause)].map(([cause, own]) => {
    const count = html("span", { class: "badge bad" }, `✗ ${plural(own.length, "case")}`);
    const [subject, message] = [html("b", {}, run.causes[cause][0]), html("span", {}, run.messages[own[0].message])];
    return html("li", {}, toggle("cause", `${cause}`, "", count, subject, message));
  });
  byId("failures").hidden = !items.length;
  byId("cause-count").textContent = `${plural(items.length, "cause")} of ${plural(failed.length, "failure")}`;
  fillList(byId("causes"), items);
}

function showReasons(taken) {
  const refused = taken.filter((it) => it.reason !== null);
  const reasons = [...groups(refused, (it) => it.reason)].sort((a, b) => b[1].length - a[1].length);
  const items = reasons.map(([reason, own]) => {
    const count = html("span", { class: "badge idle" }, `– ${plural(own.length, "case")}`);
    const ops = [...new Set(own.map((it) => run.subjects[it.subject]))].join(", ");
    const words = html("span", {}, run.reasons[reason][0], " ", html("span", { class: "quiet" }, `(${ops})`));
    return html("li", {}, toggle("reason", `${reason}`, "", count, words));
  });
  byId("unsupported").hidden = !items.length;
  byId("reason-count").textContent = `${plural(items.length, "reason")} for ${plural(refused.length, "unsupported case")}`;
  fillList(byId("reasons"), items);
}

// One by one, because a call takes only so many arguments.
function fillList(list, items) {
  list.replaceChildren();
  items.forEach((item) => list.append(item));
}

function repeatLine(command) {
  const [code, button] = [html("code", {}, command), html("button", { type: "button", class: "copy" }, "Copy")];
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP, as by many CI servers, has no clipboard API.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
    }
  };
  return html("p", { class: "repeat" }, button, code);
}

function caseBody({ details, repeat, outputs, leftOut }) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const rows = outputs.map(([name, dtype, elements, wrong, share, ulps]) =>
    row("td", [name, dtype, whole(elements), whole(wrong), number(share), number(ulps)]));
  const head = row("th", ["output", "dtype", "elements", "wrong", "share of budget", "RMS error in ULPs"]);
  const plots = outputs.filter((output) => output[6]).map(([name, , , wrong, , , errors]) => {
    const caption = wrong ? `Where ${name} is wrong` : `Where ${name} is more than two deviations off`;
    return html("div", { class: "plots" }, errorMap(caption, errors), histogram(errors));
  });
  const table = rows.length ? html("div", { class: "scroll" }, html("table", {}, head, rows)) : null;
  const omitted = leftOut.length ? html("p", { class: "quiet" }, `Left out, and not judged: ${leftOut.join(", ")}`) : null;
  const text = details || !table ? html("pre", {}, details || "Nothing more is recorded.") : null;
  return html("div", { class: "body" }, text, repeat ? repeatLine(repeat) : null, table, omitted, plots);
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

function showFilters() {
  const counts = groups(shown, (it) => it.status);
  const chosen = filters.get("status");
  // While one status is chosen the others have no cases to count, and are only a way to switch.
  const count = (name) => (chosen && name !== chosen ? "" : ` ${whole(counts.get(name)?.length ?? 0)}`);
  const chip = (name) => toggle("status", name, LOOKS[name][1], `${signed(name)}${count(name)}`);
  byId("statuses").replaceChildren(...ORDER.filter((name) => cases.some((it) => it.status === name)).map(chip));

  const remover = ([name, value]) => {
    const label = FILTERS[name].label(value);
    const button = html("button", { type: "button", "aria-label": `Remove the filter ${label}` }, `${label} ✕`);
    button.onclick = () => {
      setFilter(name, "");
      (byId("active").firstChild ?? byId("text")).focus();
    };
    return button;
  };
  byId("active").replaceChildren(...[...filters].map(remover));
  byId("active").hidden = !filters.size;
  for (const name of INPUTS) {
    if (byId(name).value !== (filters.get(name) ?? "")) byId(name).value = filters.get(name) ?? "";
  }
}

function update() {
  shown = filtered(cases, filters);
  showFilters();
  showCauses(shown);
  showReasons(shown);
  showLayers(shown);
  showMatrix(shown);
  showPage(0);
  byId("count").textContent = `${whole(shown.length)} of ${whole(cases.length)}, ${run.layers.length ? "by status, in the order of execution" : "the worst first"}`;
  writeAddress(filters);
}

function followAddress() {
  filters = filtersInAddress();
  update();
}

function showRun() {
  const [word, ...rest] = run.headline.split(": ");
  const [sign, tone] = LOOKS[["pass", "fail", "not_run"][run.outcome]];
  document.title = `te-check: ${word}`;
  filled(byId("outcome"), { class: `badge ${tone}` }, [`${sign} ${word}`]);
  byId("headline").textContent = rest.join(": ");
  byId("settings").textContent = `Started ${run.started} · level ${run.level ?? "all"} · seed ${run.seed} · te-check ${run.tool}`;
  const items = (lines) => lines.map((line) => html("li", {}, line));
  byId("missing").append(...items(run.alarms));
  byId("unsupported").open = run.reasons.length <= MOST_OPEN_REASONS;
  const changes = run.changes.map(([title, ids]) => [`Against the baseline, ${title}`, ids]);
  for (const [title, lines] of [...changes, ["Remarks", run.remarks], ["Devices and versions", run.targets]]) {
    const section = html("details", { open: "" }, html("summary", {}, title), html("ul", {}, items(lines)));
    if (lines.length) byId("notes").append(section);
  }
}

for (const name of INPUTS) byId(name).oninput = () => setFilter(name, byId(name).value);
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).onclick = () => {
    showPage(page + step);
    byId("cases").focus();
  };
}
byId("clear").onclick = () => {
  filters.clear();
  update();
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
window.onhashchange = followAddress;
showRun();
followAddress();
