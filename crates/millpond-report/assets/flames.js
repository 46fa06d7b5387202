
// Flame graphs, with callers on top.
{
  const flames = byId("flames");
  const ROW = 22;
  const NARROWEST = 0.003;
  const measures = {
    peak: [(stack) => heldBy(stack, timeline.fullest), () => `in use at ${time(timeline.ms[timeline.fullest] ?? 0)}, when that was most`],
    growth: [(stack) => stack.grew, () => `more from ${rangeWords()}, in the stacks that grew`],
    churn: [(stack) => stack.allocated, () => "allocated in all, whether freed again or not"],
  };
  const measure = () => measures[document.querySelector("[name=measure]:checked").value];
  const names = [];
  const nameOf = (frame) => (names[frame] ??= frameName(frame, true));
  let [root, zoomed] = [null, null];

  // A program that is itself an installed package is blamed at frames that would be folded.
  const isBlamed = new Uint8Array(nodeCount);
  for (const line of lines.filter(({ frame }) => ownerOf(frame) !== USER)) {
    for (let { node } of line.stacks) {
      while (node && nameOf(frameOf(node)) !== nameOf(line.frame)) node = callerOf(node);
      isBlamed[node] = 1;
    }
  }

  /** A box is a frame under its callers, or a run of a framework's frames, named for the first. */
  function build() {
    const [values, boxes] = [new Float64Array(nodeCount), new Array(nodeCount)];
    const [[valueOf], folds] = [measure(), byId("fold").checked];
    for (const stack of stacks) values[stack.node] += Math.max(0, valueOf(stack));
    for (let node = nodeCount - 1; node > 0; node--) values[callerOf(node)] += values[node];

    const wanted = byId("find").value.trim().toLowerCase();
    const matches = [];
    const isUnderMatch = new Uint8Array(nodeCount);
    let found = 0;
    root = boxes[0] = { name: "all", value: values[0], depth: 0, isLibrary: true };
    for (let node = 1; node < nodeCount; node++) {
      if (!values[node]) continue;
      const [frame, caller] = [frameOf(node), boxes[callerOf(node)]];
      const isFolded = folds && ownerOf(frame) !== USER && !isBlamed[node];
      let box = caller;
      const isImported = caller.name === "import …" && packageOf(frame) !== "import";
      if (!isFolded || (ownerOf(frame) !== RUNTIME && (!caller.isFolded || isImported))) {
        const name = isFolded ? `${packageOf(frame)} …` : nameOf(frame);
        box = (caller.children ??= new Map()).get(name);
        if (!box) {
          box = { name, frame, isFolded, isLibrary: ownerOf(frame) !== USER, value: 0, caller, depth: caller.depth + 1 };
          caller.children.set(name, box);
        }
        box.value += values[node];
      }
      boxes[node] = box;
      const isMatch = wanted && (matches[frame] ??= nameOf(frame).toLowerCase().includes(wanted));
      box.isFound ||= isMatch;
      if (isMatch && !isUnderMatch[callerOf(node)]) found += values[node];
      isUnderMatch[node] = isMatch || isUnderMatch[callerOf(node)];
    }

    const path = [];
    for (let box = zoomed; box?.caller; box = box.caller) path.unshift(box.name);
    zoomed = path.reduce((box, name) => box.children?.get(name) ?? box, root);
    const search = wanted ? `The search finds ${size(found)}, ${share(found)}.` : "Choose a frame to zoom in, and Escape to zoom out.";
    byId("flames-about").textContent = root.value ? `${size(root.value)} ${measure()[1]()}. ${search}` : "No stack has any of this.";
    draw();
  }

  const share = (value) => `${((100 * value) / (root.value || 1)).toFixed(1)}%`;

  function draw() {
    const buttons = [];
    const add = (box, left, width, isCaller) => {
      const kinds = [box.isLibrary && "library", box.isFound && "found", isCaller && "caller"];
      const style = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * ROW}px`;
      const about = `${box.name}: ${size(box.value)}, ${share(box.value)}`;
      const label = box.isFolded || box === root ? box.name : frameName(box.frame);
      const tell = () => (byId("frame-about").textContent = about);
      const attributes = { class: kinds.filter(Boolean).join(" "), style, tabindex: -1, "aria-label": about };
      const button = element("button", { ...attributes, onclick: () => zoom(box), onfocus: tell, onpointerenter: tell }, width > 0.025 ? `${label}  ${size(box.value)}` : "");
      buttons.push(Object.assign(button, { box, left, width }));
    };
    const addWithCallees = (box, left) => {
      add(box, left, box.value / zoomed.value, false);
      const callees = [...(box.children?.values() ?? [])].filter(({ value }) => value >= zoomed.value * NARROWEST);
      for (const callee of callees.sort((a, b) => b.value - a.value)) {
        addWithCallees(callee, left);
        left += callee.value / zoomed.value;
      }
    };
    if (root.value) addWithCallees(zoomed, 0);
    for (let box = zoomed.caller; box; box = box.caller) add(box, 0, 1, true);
    flames.replaceChildren(...buttons);
    flames.style.height = `${buttons.reduce((most, { box }) => Math.max(most, box.depth + 1), 0) * ROW}px`;
    if (buttons.length) buttons[0].tabIndex = 0;
  }

  function zoom(box) {
    zoomed = box;
    draw();
    flames.firstChild.focus({ preventScroll: true });
  }

  flames.onkeydown = (event) => {
    const [{ box }, buttons] = [event.target, [...flames.children]];
    const level = buttons.filter((other) => other.box.depth === box.depth);
    const to = {
      ArrowUp: buttons.find((other) => other.box === box.caller),
      ArrowDown: buttons.find((other) => other.box.caller === box),
      ArrowLeft: level[level.indexOf(event.target) - 1],
      ArrowRight: level[level.indexOf(event.target) + 1],
    };
    if (event.key === "Escape") zoom(root);
    if (event.key in to) {
      event.preventDefault();
      to[event.key]?.focus();
    }
  };
  byId("measure").onchange = byId("fold").onchange = byId("find").oninput = build;
  addEventListener("range", () => {
    if (range !== timeline.growth) document.querySelector("[value=growth]").checked = true;
    if (measure() === measures.growth) build();
  });
  build();
}
