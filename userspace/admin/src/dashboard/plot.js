// Plots how fast totals grow.

const HEIGHT = 180, LEFT = 44, TOP = 8, BOTTOM = 22;
const compact = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3});

function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// The first of 2, 4, 10, 20, 40… that holds `value`. Half of each is a round number too.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 10].map(step => step * power).find(top => top >= value);
}

// `series` maps a field of the samples to its label and its colour's class.
export function plot(figure, samples, series) {
  const times = samples.map(sample => Date.parse(sample.at) / 1000), now = times.at(-1);
  const lines = Object.entries(series).map(([field, [label, colour]]) => {
    const rates = samples.slice(1).map((sample, before) =>
      (sample[field] - samples[before][field]) / Math.max(times[before + 1] - times[before], 0.001));
    return {label, colour, rates};
  });
  const width = figure.clientWidth - 1, top = ceiling(Math.max(0, ...lines.flatMap(line => line.rates)));
  const span = now - times[0] > 60 ? 300 : 60;
  const x = age => Math.max(LEFT, width - (width - LEFT) * age / span);
  const y = rate => TOP + (HEIGHT - TOP - BOTTOM) * (1 - rate / top);

  const svg = shape("svg", {role: "img", "aria-label": `The last ${span} seconds`});
  for (const level of [0, top / 2, top]) {
    svg.append(
      shape("line", {x1: LEFT, x2: width, y1: y(level), y2: y(level)}),
      shape("text", {x: LEFT - 6, y: y(level) + 4, "text-anchor": "end"}, compact.format(level)));
  }
  for (const [age, label, anchor] of [[span, `${span / 60} min ago`, "start"], [0, "now", "end"]]) {
    svg.append(shape("text", {x: x(age), y: HEIGHT - 4, "text-anchor": anchor}, label));
  }
  for (const {colour, rates} of lines.toReversed()) {
    const points = rates.map((rate, before) => `${x(now - times[before + 1])},${y(rate)}`);
    svg.append(shape("polyline", {class: colour, points: points.join(" ")}));
  }

  const legend = document.createElement("figcaption");
  legend.append(...lines.map(({label, colour, rates}) => Object.assign(document.createElement("span"), {
    className: colour,
    textContent: `${label} ${compact.format(Math.round(rates.at(-1) ?? 0))}`,
  })));
  figure.replaceChildren(legend, svg);
}
