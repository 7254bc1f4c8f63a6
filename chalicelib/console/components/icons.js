// Icons as strokes on a grid of 16.

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const PATHS = {
  check: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  cross: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  clock: `${RING}M8 4.6V8l2.3 1.4`,
  stop: `${RING}M3.7 3.7l8.6 8.6`,
  skip: `${RING}M5.2 8h5.6`,
  info: `${RING}M8 7.4V11M8 5v.1`,
  spin: "M14.25 8A6.25 6.25 0 1 1 8 1.75",
  again: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12.2 1.3v3h-3",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1",
  power: "M8 1.8v6M4.6 3.9a5.5 5.5 0 1 0 6.8 0",
  play: "M4.5 2.8v10.4L13 8z",
  pause: "M5.5 3v10M10.5 3v10",
  resume: "M3.5 3v10M7 3v10l7-5z",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  up: "M4 10l4-4l4 4",
  down: "M4 6l4 4l4-4",
  right: "M6 4l4 4l-4 4",
  edit: "M2.5 13.5l.7-3.2l8-8l2.5 2.5l-8 8zM9.5 4l2.5 2.5",
  trash: "M2.5 4h11M6 4V2h4v2M4 4l.6 10h6.8L12 4",
  download: "M8 2v8M4.8 7L8 10.2L11.2 7M2.5 13.5h11",
  folder: "M1.8 3.2h4.4l1.5 1.8h6.5v7.8H1.8z",
  calendar: "M2.3 3.3h11.4v10.4H2.3zM2.3 6.7h11.4M5.2 1.8v2.6M10.8 1.8v2.6",
  globe: `${RING}M1.8 8h12.4M8 1.8c-3.4 3.4-3.4 9 0 12.4c3.4-3.4 3.4-9 0-12.4`,
  code: "M2.5 4l4 4l-4 4M8.5 12.5h5",
  database: "M2.8 3.9c0-2.7 10.4-2.7 10.4 0s-10.4 2.7-10.4 0v8.2c0 2.7 10.4 2.7 10.4 0V3.9M2.8 8c0 2.7 10.4 2.7 10.4 0",
  table: "M2 3h12v10H2zM2 6.5h12M6.5 6.5V13",
  flow: "M1.8 2.5h4v4h-4zM10.2 9.5h4v4h-4zM5.8 4.5H8v7h2.2",
  mail: "M1.8 3.5h12.4v9H1.8zM2 4l6 4.8L14 4",
  cloud: "M4.5 12.5a3 3 0 0 1-.4-6a4 4 0 0 1 7.8 0a3 3 0 0 1-.4 6z",
  grid: "M2.3 2.3h4.4v4.4H2.3zM9.3 2.3h4.4v4.4H9.3zM2.3 9.3h4.4v4.4H2.3zM9.3 9.3h4.4v4.4H9.3z",
  user: "M8 2.2a2.8 2.8 0 1 0 0 5.6a2.8 2.8 0 0 0 0-5.6M2.8 14c.4-5 10-5 10.4 0",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
