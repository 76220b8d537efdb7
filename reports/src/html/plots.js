// The map and the histogram of one output's errors. Children that are strings become text, never markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const whole = (number) => number.toLocaleString("en-US");
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

// What the letters b to f of a map stand for.
const DENSITIES = ["up to 1%", "up to 10%", "up to half", "most", "all"];
const shade = (level) => 0.3 + (0.7 * level) / (DENSITIES.length - 1);
const PLOT = { left: 56, top: 16, width: 448, height: 128 };

function figure(caption, description, parts) {
  const picture = svg("svg", { viewBox: "0 0 510 186", role: "img", "aria-label": description }, parts);
  return html("figure", {}, html("figcaption", {}, caption), picture);
}

function errorMap(caption, { extent, axes, grid, map }) {
  const { left, top, width, height } = PLOT;
  const runs = [...map.matchAll(/(\d{0,3})([a-f])/g)];
  const cells = runs.flatMap(([, count, letter]) => Array(Number(count || 1)).fill("bcdef".indexOf(letter)));
  const first = (axis, cell) => Math.ceil((cell * extent[axis]) / grid[axis]);
  const span = (axis, from, to) => {
    const [low, high] = [first(axis, from), first(axis, to + 1) - 1];
    return axes[axis] ? [`${axes[axis]} ${low === high ? low : `${low} to ${high}`}`] : [];
  };
  const parts = [svg("rect", { class: "frame", x: left, y: top, width, height })];
  const touched = [[], []];
  cells.forEach((level, cell) => {
    if (level < 0) return;
    const [row, col] = [Math.floor(cell / grid[1]), cell % grid[1]];
    const [wide, high] = [width / grid[1], height / grid[0]];
    const box = { x: left + col * wide, y: top + row * high, width: wide, height: high };
    const title = `${[...span(0, row, row), ...span(1, col, col)].join(", ")}: ${DENSITIES[level]}`;
    parts.push(svg("rect", { class: "mark", opacity: shade(level), ...box }, svg("title", {}, title)));
    touched[0].push(row);
    touched[1].push(col);
  });
  const bottom = top + height;
  parts.push(label(left, bottom + 13, "start", "0"), label(left + width / 2, bottom + 13, "middle", axes[1]));
  parts.push(label(left + width, bottom + 13, "end", whole(extent[1] - 1)));
  if (axes[0]) {
    parts.push(label(left - 5, top + 9, "end", "0"), label(left - 5, bottom, "end", whole(extent[0] - 1)));
    parts.push(label(left - 44, top - 5, "start", axes[0]));
  }
  DENSITIES.forEach((words, level) => {
    const x = left + level * 92;
    parts.push(svg("rect", { class: "mark", opacity: shade(level), x, y: bottom + 24, width: 11, height: 11 }));
    parts.push(label(x + 15, bottom + 33, "start", words));
  });
  const within = touched.flatMap((cells, axis) => span(axis, Math.min(...cells), Math.max(...cells)));
  return figure(caption, `Map of the errors: they lie within ${within.join(", ")}`, parts);
}

function histogram({ toward_zero, away_from_zero, not_finite }) {
  const { left, top, width, height } = PLOT;
  const most = Math.min(20, Math.max(4, ...Object.keys({ ...toward_zero, ...away_from_zero }).map(Number)));
  const sizes = Array.from({ length: most + 1 }, (_, power) => power);
  const every = Math.ceil(sizes.length / 5);
  const bar = (side, counts, words) => (power) => ({
    side,
    count: counts[power] ?? 0,
    tick: power % every === every - 1 && power < 20 ? `≤${power < 10 ? 2 ** power : `${2 ** (power - 10)}k`}` : "",
    words: `${power === 20 ? `over ${whole(2 ** 19)}` : `up to ${whole(2 ** power)}`} ULP ${words}`,
  });
  const gap = { side: "mark", count: 0, tick: "" };
  const bars = [
    ...sizes.map(bar("toward", toward_zero, "toward zero")).reverse(),
    gap,
    ...sizes.map(bar("away", away_from_zero, "away from zero")),
    ...(not_finite ? [gap, gap, { side: "mark", count: not_finite, tick: "", words: "NaN or infinite" }] : []),
  ];
  const [peak, step, bottom] = [Math.max(...bars.map((it) => it.count)), width / bars.length, top + height];
  const parts = [svg("rect", { class: "frame", x: left, y: top, width, height })];
  bars.forEach(({ side, count, tick, words }, at) => {
    const high = Math.max(2, (count / peak) * (height - 1));
    const box = { x: left + at * step + 0.5, y: bottom - high, width: step - 1, height: high };
    if (count) parts.push(svg("rect", { class: side, ...box }, svg("title", {}, `${whole(count)} ${words}`)));
    parts.push(label(left + (at + 0.5) * step, bottom + 13, "middle", tick));
  });
  const middle = left + (sizes.length + 0.5) * step;
  parts.push(svg("line", { class: "axis", x1: middle, x2: middle, y1: top, y2: bottom + 36 }));
  parts.push(label(middle - 8, bottom + 33, "end", "← ULPs toward zero"));
  parts.push(label(middle + 8, bottom + 33, "start", "ULPs away from zero →"));
  parts.push(label(left - 5, top + 9, "end", peak.toLocaleString("en-US", { notation: "compact" })));
  parts.push(label(left - 5, bottom, "end", "0"), label(left - 44, top - 5, "start", "elements"));
  if (not_finite) parts.push(label(left + width, top - 5, "end", `NaN or infinite: ${whole(not_finite)}`));
  const description = bars.filter((it) => it.count).map((it) => `${whole(it.count)} ${it.words}`);
  return figure("How far off they are", `Histogram of the errors: ${description.join("; ")}`, parts);
}
