import { graphlib, layout } from "@dagrejs/dagre";

const SVG = "http://www.w3.org/2000/svg";

/** Lays a list of steps out as a graph. It stays a list for screen readers. */
export function drawGraph(list) {
  const across = list.clientWidth > 600;
  const graph = new graphlib.Graph().setGraph({ rankdir: across ? "LR" : "TB", nodesep: 14, ranksep: across ? 48 : 32, marginx: 4, marginy: 4 });
  const steps = [...list.children];
  for (const step of steps) graph.setNode(step.dataset.id, { width: step.offsetWidth, height: step.offsetHeight });
  for (const step of steps) {
    for (const parent of step.dataset.parents.split(" ").filter(Boolean)) graph.setEdge(parent, step.dataset.id, {});
  }
  layout(graph);

  list.classList.add("drawn");
  Object.assign(list.style, { width: `${graph.graph().width}px`, height: `${graph.graph().height}px` });
  for (const step of steps) {
    const { x, y, width, height } = graph.node(step.dataset.id);
    Object.assign(step.style, { left: `${x - width / 2}px`, top: `${y - height / 2}px` });
  }

  const point = (along, aside) => (across ? `${along} ${aside}` : `${aside} ${along}`);
  const place = ({ x, y, width = 0, height = 0 }, side) => (across ? [x + (side * width) / 2, y] : [y + (side * height) / 2, x]);
  const arrows = graph.edges().map((edge) => {
    const bends = graph.edge(edge).points.slice(2, -2).map((each) => place(each, 0));
    const stops = [place(graph.node(edge.v), 1), ...bends, place(graph.node(edge.w), -1)];
    const curves = stops.slice(1).map(([along, aside], n) => {
      const middle = (along + stops[n][0]) / 2;
      return `C${point(middle, stops[n][1])} ${point(middle, aside)} ${point(along, aside)}`;
    });
    return `M${point(...stops[0])}${curves.join("")}m${point(-6, -4)}l${point(6, 4)}l${point(-6, 4)}`;
  });
  const drawing = document.createElementNS(SVG, "svg");
  drawing.ariaHidden = "true";
  drawing.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", arrows.join(""));
  list.before(drawing);
}
