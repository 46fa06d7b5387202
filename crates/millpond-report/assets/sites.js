
// The table of lines.
{
  const PAGE = 20;
  const nameOf = (line) => (line.name ??= frameName(line.frame));
  const columns = [
    { title: "Line", kind: "wide", of: nameOf },
    { title: "Over time", kind: "curve" },
    { title: "Most held", of: (line) => line.most, show: size },
    { title: "At the end", of: (line) => line.end, show: size },
    { title: "Grew", of: (line) => line.grew, show: signedSize },
    { title: "Allocated", of: (line) => line.allocated, show: size },
    { title: "Calls", of: (line) => line.calls, show: count },
  ];
  let [sortedBy, descending, shown] = [columns[2], true, PAGE];
  const opened = new Set();

  function curve(line) {
    const values = new Float64Array(timeline.ms.length);
    for (const stack of line.stacks) {
      for (let at = 1; at < stack.columns.length; at++) values[stack.columns[at]] += stack.values[at] - stack.values[at - 1];
    }
    for (let at = 1; at < values.length; at++) values[at] += values[at - 1];
    return areas([{ values, colour: "var(--part0)" }], Math.max(...values));
  }

  function details(line) {
    const source = data.sources[line.index];
    const blamed = data.frames[5 * line.frame + 3];
    const sourceLine = (text, at) => element("span", { "data-line": source.first + at, class: source.first + at === blamed ? "blamed" : "" }, `${text}\n`);
    const left = element("div", {}, element("p", { class: "place quiet" }, frameName(line.frame, true)));
    left.append(source ? element("pre", { class: "source" }, ...source.lines.map(sourceLine)) : element("p", { class: "quiet" }, "Its source was not at hand."));

    const most = (stack) => (stack.most ??= Math.max(...stack.values));
    const largest = line.stacks.toSorted((a, b) => most(b) - most(a) || b.allocated - a.allocated).slice(0, 5);
    const described = largest.map((stack, at) => {
      const frames = element("ol", { class: "stack" });
      for (let node = stack.node; node; node = callerOf(node)) {
        const frame = frameOf(node);
        if (ownerOf(frame) !== RUNTIME) frames.append(element("li", { class: ownerOf(frame) === LIBRARY ? "quiet" : "" }, frameName(frame)));
      }
      const words = `Stack ${at + 1} of ${line.stacks.length}: held ${size(most(stack))}, allocated ${size(stack.allocated)}`;
      return element("details", at ? {} : { open: "" }, element("summary", {}, words), frames);
    });
    const cell = element("td", { colspan: columns.length }, element("div", {}, left, element("div", { class: "scrolls" }, ...described)));
    return element("tr", { class: "opened" }, cell);
  }

  function rows(line) {
    const onclick = () => {
      opened.delete(line) || opened.add(line);
      draw(line);
    };
    const name = element("button", { "aria-expanded": opened.has(line), title: frameName(line.frame, true), onclick }, nameOf(line));
    name.line = line;
    const figures = columns.slice(2).map(({ of, show }) => element("td", { class: of(line) ? "figure" : "figure quiet" }, show(of(line))));
    const row = element("tr", {}, element("td", { class: "place" }, name), element("td", {}, (line.curve ??= curve(line))), ...figures);
    return opened.has(line) ? [row, details(line)] : [row];
  }

  function draw(focused) {
    const wanted = byId("filter").value.trim().toLowerCase();
    const matching = lines.filter((line) => !wanted || frameName(line.frame, true).toLowerCase().includes(wanted));
    const [{ of }, sign] = [sortedBy, descending ? -1 : 1];
    matching.sort((a, b) => sign * ((of(a) > of(b)) - (of(a) < of(b))));
    const visible = matching.filter((line, at) => at < shown || line === focused);
    byId("lines").replaceChildren(...visible.flatMap(rows));
    byId("more").hidden = matching.length <= shown;
    byId("more").textContent = `Show more of ${matching.length} lines`;
    for (const column of columns) column.heading.ariaSort = column !== sortedBy ? null : descending ? "descending" : "ascending";
    columns[4].heading.title = `From ${rangeWords()}`;
    [...byId("lines").querySelectorAll("button")].find(({ line }) => line === focused)?.focus();
  }

  for (const column of columns) {
    const onclick = () => {
      descending = column === sortedBy ? !descending : column.of !== nameOf;
      sortedBy = column;
      draw();
    };
    column.heading = element("th", { class: column.kind ?? "figure" }, column.of ? element("button", { onclick }, column.title) : column.title);
    byId("columns").append(column.heading);
  }
  byId("filter").oninput = () => draw();
  byId("more").onclick = () => {
    shown += 5 * PAGE;
    draw();
  };
  addEventListener("range", () => {
    if (range !== timeline.growth) [sortedBy, descending] = [columns[4], true];
    draw();
  });
  addEventListener("line", ({ detail: line }) => {
    byId("filter").value = "";
    opened.add(line);
    draw(line);
  });
  draw();
  byId("sites").hidden = byId("stacks").hidden = !lines.length;
  for (const link of document.querySelectorAll("nav a")) link.hidden = byId(link.hash.slice(1)).hidden;
}
