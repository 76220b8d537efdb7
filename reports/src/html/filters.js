// The filters: which cases each one keeps, how it is shown, and the address that holds them.

const FILTERS = {
  text: {
    label: (text) => `words: ${text}`,
    keeps: (text) => {
      const patterns = (text.toLowerCase().match(/\S+/g) ?? []).map(wordPattern);
      return (it) => {
        it.words ??= `${it.id} ${run.messages[it.message] ?? ""} ${it.details}`.toLowerCase();
        return patterns.every((pattern) => pattern.test(it.words));
      };
    },
  },
  share: {
    label: (least) => `share of budget: ${least} or more`,
    // A crash has no share, and a stray write may come with a small one.
    keeps: (least) => (it) => it.cause !== null || (it.share !== null && it.share >= least),
  },
  status: { label: (status) => `status: ${status}`, keeps: (status) => (it) => it.status === status },
  cell: {
    label: (cell) => {
      const it = cases.find((it) => cellOf(it) === cell);
      return it ? `cell: ${run.subjects[it.subject]}, ${columnName(run.columns[it.column])}` : `cell: ${cell}`;
    },
    keeps: (cell) => (it) => cellOf(it) === cell,
  },
  layer: {
    label: (cell) => {
      const [phase, layer, op] = cases.find((it) => layerOf(it) === cell)?.call ?? [];
      return op === undefined ? `layer: ${cell}` : `layer: ${layerName(layer)}, ${run.subjects[op]}, ${run.phases[phase]}`;
    },
    keeps: (cell) => (it) => layerOf(it) === cell,
  },
  cause: {
    label: (cause) => `cause: ${run.causes[Number(cause)]?.join(", ") ?? cause}`,
    keeps: (cause) => (it) => `${it.cause}` === cause,
  },
  reason: {
    label: (reason) => `unsupported: ${run.reasons[Number(reason)]?.[0] ?? reason}`,
    keeps: (reason) => (it) => `${it.reason}` === reason,
  },
};

// A word may be part of a longer one, so `norm` finds `rmsnorm`. A dtype may not, so `f16` does not find `bf16`.
function wordPattern(word) {
  const escaped = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(/^[fiu]\d/.test(word) ? `(?:^|[^a-z])${escaped}` : escaped);
}

// The filters that are set, by name. They are kept in the address, so that a view can be reloaded or passed on.
function filtersInAddress() {
  const entries = [...new URLSearchParams(location.hash.slice(1))];
  return new Map(entries.filter(([name, value]) => Object.hasOwn(FILTERS, name) && value));
}

function writeAddress(filters) {
  // A sandboxed frame has no history to write to.
  try { history.replaceState(null, "", `#${new URLSearchParams([...filters])}`); } catch {}
}

function filtered(cases, filters) {
  const tests = [...filters].map(([name, value]) => FILTERS[name].keeps(value));
  return cases.filter((it) => tests.every((keeps) => keeps(it)));
}
